import pytest

from rules.errors import InputError
from rules.events import Action, End, Fact, Signals
from rules.load import parse_model
from rules.world.axioms import Axioms
from rules.world.queries import Cause, parse_query
from rules.world.timeline import Timeline, sort_events

PAPER = """action arrive(person, place). fluent located(person, place). initially located(bob, garden).
{0} arrive(P, L) initiates located(P, L). {0} arrive(P, L) terminates located(P, _)."""
QUERIES = ["garden)@1", "garden)@2", "kitchen)@3", "kitchen)@4", "kitchen)@5", "garage)@5", "garage)@6"]


def build_arrival(t, location, p=1.0, **fields):
    return Action("s", t, "arrive", ("bob", location), p, **fields)


def run_queries(text, events, *queries, stream="s", threshold=None, **options):
    model = parse_model(text)
    axioms = Axioms(model)
    parsed_queries = [parse_query(query, axioms, float) for query in queries]
    timeline = Timeline(
        axioms, [query.atom for query in parsed_queries], sort_events(model, events), **options
    )
    return [timeline.answer_query(query, stream, threshold) for query in parsed_queries]


@pytest.mark.parametrize(
    ("weight", "first", "second", "expected"),
    [
        ("", 1, 1, [1, 1, 0, 1, 1, 0, 1]),
        ("0.87 ::", 1, 1, [1, 1, 0, 0.87, 0.87, 0, 0.87]),
        ("0.87 ::", 0.95, 0.99, [1, 1, 0, 0.8265, 0.8265, 0, 0.8613]),
    ],
    ids="ABC",
)
def test_the_papers_experiments(weight, first, second, expected):
    scenario = PAPER.format(weight), [build_arrival(3, "kitchen", first), build_arrival(5, "garage", second)]
    queries = [f"located(bob,{query}" for query in QUERIES]
    assert [(answer.p, answer.exact) for answer in run_queries(*scenario, *queries)] == [
        (p, True) for p in expected
    ]
    assert [answer.p for answer in run_queries(*scenario, *queries, samples=5000)] == pytest.approx(
        expected, abs=0.02
    )


def test_a_variable_gives_each_match_with_the_events_behind_it():
    events = [
        build_arrival(5, "garage", id="b"),
        build_arrival(3, "kitchen"),
        build_arrival(5, "garage", id="b"),
    ]
    (answer,) = run_queries(PAPER.format("0.9 ::"), events, "located(bob, L) @ 9")
    assert [(x.bindings["L"], x.p, [cause.t for cause in x.because]) for x in answer.matches] == [
        ("garage", 0.9, [5]),
        ("kitchen", 0.09, [3, 5]),
        ("garden", 0.01, [3, 5]),
    ]


def test_a_fluent_that_does_not_hold_says_what_ended_it():
    (answer,) = run_queries(
        PAPER.format(""), [build_arrival(3, "kitchen"), build_arrival(5, "garage")], "located(bob,garden)"
    )
    assert (answer.p, answer.matches[0].because) == (0, [Cause(3, "arrive(bob,kitchen)")])


def test_an_observed_fact_holds_at_its_own_instant():
    events = [Fact("s", 2, "located", True, ("Ann", "box#1"))]
    assert [
        x.p for x in run_queries(PAPER.format(""), events, "located('Ann',box)@1.9", "located('Ann',box#1)@2")
    ] == [0, 1]


def test_intervals_are_maximal():
    locations = {3: "kitchen", 4: "kitchen", 6: "garden", 8: "kitchen"}
    events = [
        *(build_arrival(t, location) for t, location in locations.items()),
        build_arrival(9, "garden"),
        build_arrival(9, "kitchen"),
    ]
    (answer,) = run_queries(PAPER.format("0.9 ::"), events, "located(bob,_)", threshold=0.5)
    assert [x.intervals for x in answer.matches] == [[(3, 6), (8, None)], [(None, 3), (6, 8)]]


def test_a_stream_is_reset_after_its_end():
    events = [build_arrival(3, "kitchen"), End("s", 5, True)]
    answers = run_queries(PAPER.format(""), events, "located(bob,L)@5", "located(bob,L)@6", "located(bob,L)")
    assert [x.matches[0].bindings["L"] for x in answers] == ["kitchen", "garden", "kitchen"]
    with pytest.raises(InputError, match="goes back"):
        run_queries(PAPER.format(""), [*events, build_arrival(1, "garage")], "located")


def test_signals_give_fluents():
    text = "action a. fluent close when gap < 5 for 1s."
    answers = run_queries(text, [Signals("s", 1, {"gap": 2.0})], "close@1.5", "close@2")
    assert [x.p for x in answers] == [0, 1]


def test_a_shared_fluent_spans_one_scene():
    text = "action take(part). fluent has(worker, part). shared has. take(X) by W initiates has(W, X)."
    events = [Action(name, t, "take", (f"bolt#{t}",)) for t, name in enumerate(("a:ann", "a:bo", "b:cy"))]
    (answer,) = run_queries(text, events, "has", stream="a:bo")
    assert [(x.fluent, x.because[0].stream) for x in answer.matches] == [
        ("has(a:ann,bolt#0)", "a:ann"),
        ("has(self,bolt#1)", None),
    ]


@pytest.mark.parametrize(
    ("query", "expected_message"),
    [
        ("locatd(bob,L)", "did you mean located?"),
        ("located(bob)", "located takes 2"),
        ("located(bob,,L)", "not a query"),
        ("located(bob,L", "not a query"),
        ("located(bob,L)@", "not a query"),
        ("", "not a query"),
    ],
)
def test_an_invalid_query_gives_the_expected_error(query, expected_message):
    with pytest.raises(InputError, match=expected_message):
        run_queries(PAPER.format(""), [], query)
