import math
import random
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from itertools import product

import msgspec
import numpy as np
import pytest
from scipy import optimize

from agent.learn.corpus import read_episodes
from agent.learn.counted.search import discover
from agent.learn.factorized.learner import FactorizedLearner
from agent.learn.factorized.plans import propose_plan
from agent.learn.factorized.timing import detect_clock_resolution
from agent.learn.features.matrix import FeatureMatrix
from agent.learn.fit import fit
from agent.learn.optimize.column_generation import ALL_ROWS, Regularizer, RuleRegression
from agent.mind.sampling import sample
from agent.mind.tracker import Tracker
from rules.comments import attach_comments
from rules.errors import UserError
from rules.events import Action, ActionAlternative, Fact, Label
from rules.load import parse_model
from rules.model import Model
from rules.syntax import nodes as s
from rules.syntax.printer import format_rule_file, format_statement

RECIPES = {
    "tea": ["kettle", "cup", "bag", "pour"],
    "toast": ["bread", "knife", "toaster", "plate"],
    "wash": ["tap", "sponge", "cup", "plate", "towel"],
}
ACTIONS = sorted({action for steps in RECIPES.values() for action in steps})


def generate_cooking_events(seed, streams=30, confuse=0.0, labelled=1.0):
    rng = random.Random(seed)
    for index in range(streams):
        t, stream = 0.0, f"s{index}"
        for name in rng.choices(list(RECIPES), k=5):
            start = t = t + rng.uniform(20, 40)
            for action in RECIPES[name]:
                t += rng.uniform(9, 11) if action == "pour" else rng.uniform(1, 3)
                yield Action(stream, t, rng.choice(ACTIONS) if rng.random() < confuse else action)
            if index < labelled * streams:
                yield Label(stream, start, t, name)


@cache
def fit_cooking_model():
    return fit(read_episodes(generate_cooking_events(0)))


def run_tracker(model, events):
    tracker = Tracker(model)
    return [m for event in events for m in tracker.observe(event)] + tracker.finish()


def predict_intentions(model, events):
    """At each action, the likeliest intention and the true one."""
    events = list(events)
    beliefs = [m for m in run_tracker(model, events) if m.kind == "belief" and m.cause == "event"]
    labels = [e for e in events if isinstance(e, Label)]
    true = [
        next(x.intention for x in labels if x.stream == b.stream and x.t <= b.t <= x.until) for b in beliefs
    ]
    return [max(b.intentions, key=b.intentions.get) for b in beliefs], true


def compute_accuracy(model, events):
    return np.mean([a == b for a, b in zip(*predict_intentions(model, events), strict=True)])


def test_each_intention_starts_once_and_completed():
    events = list(generate_cooking_events(1, 6))
    messages = [m for m in run_tracker(fit_cooking_model(), events) if m.kind == "intention"]
    true = [(e.stream, e.intention) for e in events if isinstance(e, Label)]
    assert [(m.stream, m.intention) for m in messages if m.state == "started"] == true
    assert Counter(m.state for m in messages) == {"started": 30, "completed": 30}
    assert all(m.because and m.because[0].events for m in messages)


def test_the_next_action_and_its_time_follow_the_intention():
    belief = run_tracker(
        fit_cooking_model(), [Action("x", 2.0 * n, a) for n, a in enumerate(["kettle", "cup", "bag"])]
    )
    last = [m for m in belief if m.kind == "belief" and m.cause == "event"][-1]
    assert last.next.p["pour"] > 0.9
    assert last.next.t - last.t == pytest.approx(10, abs=1.5)


def test_a_fitted_file_reads_back_with_one_section_per_intention():
    text = format_rule_file(fit_cooking_model().statements)
    assert parse_model(text).statements == fit_cooking_model().statements
    assert text == format_rule_file(fit(read_episodes(generate_cooking_events(0))).statements)
    [section] = [part for part in text.split("\n\n") if part.startswith("# tea: seen")]
    assert "pour completes tea" in section
    assert text.count("during tea") == section.count("during tea") > 0


def test_the_recognisers_error_rate_is_found_and_only_where_there_is_one():
    model = fit(read_episodes(generate_cooking_events(2, confuse=0.25)))
    assert model.noise.confuse == pytest.approx(0.25, abs=0.07)
    assert compute_accuracy(model, generate_cooking_events(3, 10, confuse=0.25)) > 0.9
    assert fit_cooking_model().noise.confuse == 0


def test_a_few_labelled_streams_are_enough():
    assert (
        compute_accuracy(
            fit(read_episodes(generate_cooking_events(4, labelled=0.2))), generate_cooking_events(5, 6)
        )
        > 0.95
    )


def test_intentions_are_found_without_labels():
    model = fit(read_episodes(generate_cooking_events(6, labelled=0)), intentions=3)
    pairs = Counter(zip(*predict_intentions(model, generate_cooking_events(7, 6)), strict=True))
    best = pairs.most_common(3)
    assert {true for (_, true), _ in best} == set(RECIPES)
    assert len({found for (found, _), _ in best}) == 3
    assert sum(count for _, count in best) > 0.85 * pairs.total()


def generate_carrying_events(seed, streams):
    rng = random.Random(seed)
    for index in range(streams):
        name, kinds = rng.choice([("books", ["novel", "atlas"]), ("dishes", ["cup", "bowl", "fork"])])
        for n in range(6):
            kind = kinds[0] if rng.random() < 0.8 else rng.choice(kinds)
            yield Action(f"s{index}", 2.0 * n, "pick_up", (f"{kind}#{n}",))
            yield Action(f"s{index}", 2.0 * n + 1, "put", (f"{kind}#{n}", "shelf"))
        yield Label(f"s{index}", 0.0, 12.0, name)


def test_arguments_reveal_the_intention_and_select_the_next_object():
    model = fit(read_episodes(generate_carrying_events(0, 40)))
    messages = run_tracker(
        model, [Action("x", 0.0, "pick_up", ("bowl#7",)), Action("x", 1.0, "put", ("bowl#7", "shelf"))]
    )
    assert messages[0].intentions["dishes"] > 0.9
    assert (messages[0].next.action, messages[0].next.args, messages[0].next.t) == (
        "put",
        ("bowl#7", "shelf"),
        1.0,
    )
    beliefs = [message for message in messages if message.kind == "belief" and message.cause == "event"]
    assert (beliefs[1].next.action, beliefs[1].next.args) == ("pick_up", ("cup",))


def test_a_plan_is_inferred_from_episodes_with_its_optional_repeated_and_unordered_steps():
    rng, runs = random.Random(0), []
    for n in range(40):
        cloth = rng.choice(["rag", "towel"]) + f"#{n}"
        middle = [("put", cloth, "sink"), ("turn_on", "tap")][:: rng.choice([1, -1])]
        steps = [
            ("get", cloth),
            *[("open", "door")] * (n % 3 > 0),
            *middle,
            *[("rub", cloth)] * rng.randint(1, 3),
        ]
        runs.append([Action("s", 0.0, name, tuple(args)) for name, *args in steps])
    plan = propose_plan(
        runs, {"get": 1, "open": 1, "put": 2, "turn_on": 1, "rub": 1}, {"sink", "tap", "door"}
    )
    text = format_statement(s.Plan(s.Atom("i"), plan)).replace(
        "turn_on(tap), put(X, sink)", "put(X, sink), turn_on(tap)"
    )
    assert text == "plan i: get(X), open(door)?, {put(X, sink), turn_on(tap)}, rub(X)+."


def test_a_plan_is_kept_where_the_step_index_predicts_better_than_the_last_steps():
    rng, events, steps = random.Random(0), [], "abababacababacab"
    for index in range(25):
        done = [step for step in steps * 2 if rng.random() > 0.03]
        events += [Action(f"s{index}", n + rng.random() / 2, step) for n, step in enumerate(done)]
        events += [Label(f"s{index}", 0.0, 15.9, "scales"), Label(f"s{index}", 16.0, 40.0, "scales")]
    assert [plan.head.name for plan in fit(read_episodes(events)).get_statements(s.Plan)] == ["scales"]


def test_unlabelled_data_from_counted_rules_gives_counted_rules():
    true = parse_model("action a, b. 0.4 :: a. 0.1 :: b. 0.8 :: b <- a decay 1s.")
    model = fit(read_episodes(sample(true, 300, 15, 0), (0, 15)))
    [rule] = [rule for rule in model.get_statements(s.Rule) if rule.body]
    assert replace(rule, weight=0.8, decay=1.0) == true.get_statements(s.Rule)[-1]


@pytest.mark.parametrize("is_suitable", [True, False])
def test_large_data_is_searched_for_counted_rules_only_if_they_validate_on_a_sample(is_suitable, monkeypatch):
    true, searched = parse_model("action a, b. 0.4 :: a. 0.1 :: b. 0.8 :: b <- a decay 1s."), []
    periodic = [Action("s", float(t), "ab"[t % 2]) for t in range(2000)]
    episodes = read_episodes(sample(true, 300, 15, 0), (0, 15)) if is_suitable else read_episodes(periodic)

    def record_search(model, some, progress):
        searched.append(sum(len(episode.actions) for episode in some))
        return discover(model, some, progress)

    monkeypatch.setattr("agent.learn.fit._TRIAL_ACTIONS", 800)
    monkeypatch.setattr("agent.learn.fit.discover", record_search)
    assert bool(fit(episodes).settings.pace) != is_suitable
    assert searched == [800] + [sum(len(episode.actions) for episode in episodes)] * is_suitable


def test_declarations_assists_and_frozen_rules_are_kept():
    given = parse_model(
        "action kettle. intention tea threshold 0.9. assist boil when tea. x0.5 :: kettle <- last kettle frozen."
    )
    model = fit(read_episodes(generate_cooking_events(0, 8)), given)
    assert set(given.statements[2:]) <= set(model.statements)
    assert model.symbols["tea"].threshold == 0.9


def test_authored_statements_survive_each_refit_without_duplicate_titles():
    text = """# My kitchen
    action kettle(thing).
    kind thing: samovar.
    fluent hot.  # by the sensor
    # Afternoons
    intention tea(thing).
    # Never at night
    assist boil when tea(X), not hot."""
    for _ in range(2):
        given = attach_comments(parse_model(text))
        declared = [
            x for x in given.statements if not isinstance(x, s.Rule | s.Tempo | s.Completion | s.Plan)
        ]
        given = Model(x for x in declared if not isinstance(x, s.Setting))
        text = format_rule_file(fit(read_episodes(generate_cooking_events(0, 8)), given).statements)
        for part in ("# My kitchen", "samovar", "# by the sensor", "# Afternoons", "# Never at night"):
            assert text.count(part) == 1
        assert [text.count(title) for title in ("# Help", "# tea: seen", "# Fitted to", "# A note")] == [
            1
        ] * 4
    messages = run_tracker(parse_model(text), [Action("x", 0.0, "kettle"), Action("x", 2.0, "cup")])
    assert [m.assist for m in messages if m.kind == "assist" and m.state == "start"] == ["boil"]


@pytest.mark.parametrize(
    ("events", "rules", "message"),
    [
        (
            generate_cooking_events(0, 3, labelled=0),
            "action kettle. intention tea.",
            "nothing shows what tea is",
        ),
        (
            [*generate_cooking_events(0, 3, labelled=0), Label("s0", 1e9, 2e9, "tea")],
            None,
            "nothing shows what tea is",
        ),
        (
            generate_cooking_events(0, 3),
            "action kettle. fluent tap.",
            "tap names both an action and a fluent",
        ),
        (
            generate_cooking_events(0, 3),
            "action kettle. fluent tea.",
            "tea names both an intention and a fluent",
        ),
        ([Action("s", n, "a", p=0.1) for n in range(20)], None, "only 0 actions"),
    ],
)
def test_what_cannot_be_learned_is_refused(events, rules, message):
    with pytest.raises(UserError, match=message):
        fit(read_episodes(events), rules and parse_model(rules))


def test_uncertain_reports_resolve_to_their_likeliest_alternative():
    events = []
    for e in generate_cooking_events(0):
        if isinstance(e, Label):
            events.append(e)
        else:
            events.append(
                Action(e.stream, e.t, "sneeze", p=0.1, alternatives=(ActionAlternative(e.action, p=0.6),))
            )
            events.append(Action(e.stream, e.t + 0.1, "tap", p=0.05))
    assert fit(read_episodes(events)).statements == fit_cooking_model().statements


def test_a_frozen_hint_alone_does_not_suppress_the_triggers():
    given = parse_model("action tap. intention wash. focus 1. hint x2 :: wash <- last tap frozen.")
    messages = run_tracker(
        fit(read_episodes(generate_cooking_events(0)), given), generate_cooking_events(1, 1)
    )
    assert sum(m.kind == "intention" and m.state == "started" for m in messages) == 5


@pytest.mark.parametrize(
    ("body", "cited"),
    [
        ("earlier a within 5s", False),
        ("earlier a within 20s", True),
        ("earlier b", False),
        ("last b then a", False),
        ("last a then b", True),
    ],
)
def test_a_rule_is_given_as_a_reason_only_if_its_actions_match_its_order_and_time_limit(body, cited):
    model = parse_model(
        f"action a, b, c. intention i. pace 1. 0.01 :: i. 1e-9 :: c. x2 :: i <- {body}."
        "x1e9 :: c <- during i. x1e-9 :: a <- during i. x1e-9 :: b <- during i."
    )
    messages = run_tracker(
        model, [Action("x", t, name) for t, name in ((0.0, "a"), (10.0, "b"), (11.0, "c"))]
    )
    [start] = [m for m in messages if m.kind == "intention" and m.state == "started"]
    assert any(body in reason.rule for reason in start.because) == cited


def test_comments_survive_printing():
    text = "# About\naction a(thing).\n# Why\n# so\nx2 :: a('rag#1').  # beside\n# End\n"
    printed, rule = format_rule_file(attach_comments(parse_model(text)).statements), "x2 :: a('rag#1')."
    assert printed == f"# About\naction a(thing).\n\n# Why\n# so\n# End\n{rule:<70}  # beside\n"
    assert format_rule_file(attach_comments(parse_model(printed)).statements) == printed


@pytest.mark.parametrize(
    "events",
    [
        [Action("s", 0.0, "a")] * 12,
        [Action(f"s{n}", 1.0, "a") for n in range(12)] + [Label("s0", 0.0, 2.0, "i")],
        [Action("s", 1e9 + 1e6 * n, "ab"[n % 2], ("it's", "X")[: n % 3]) for n in range(30)]
        + [Label("s", 0, 1e9, "plan")],
        [Action("s", n * 1e-5, "time", p=0.6) for n in range(30)] + [Label("s", 0.0, 1.0, "i")],
    ],
    ids=["one instant", "one action each", "odd names", "uncertain and dense"],
)
def test_degenerate_recordings_still_give_a_model_that_runs(events):
    model = parse_model(format_rule_file(fit(read_episodes(events)).statements))
    beliefs = [m for m in run_tracker(model, events) if m.kind == "belief"]
    assert beliefs and all(sum(b.next.p.values()) == pytest.approx(1, abs=1e-3) for b in beliefs)


@pytest.fixture
def use_large_data_path(monkeypatch):
    monkeypatch.setattr("agent.learn.optimize.column_generation._MIN_PARALLEL_CELLS", 0)
    monkeypatch.setattr("agent.learn.optimize.column_generation._CELLS_PER_JOB", 1000)


@pytest.mark.parametrize("large", [False, True])
def test_coordinate_descent_reaches_the_optimum_that_a_general_solver_finds(large, request):
    if large:
        request.getfixturevalue("use_large_data_path")
    rng = np.random.default_rng(0)
    context = rng.integers(0, 2, 3000)
    chosen = np.array([rng.choice(3, p=[(0.7, 0.2, 0.1), (0.1, 0.3, 0.6)][c]) for c in context])
    bodies = FeatureMatrix.concatenate(
        FeatureMatrix.from_index(0 * context, [()], "always"),
        FeatureMatrix.from_index(context - 1, ["c"], "f"),
    )
    regression = RuleRegression(bodies, chosen, np.ones((3, 3000)), np.ones(3000), 0 * context)
    regression.optimize_fold(ALL_ROWS, Regularizer(1e-4, {"f": 0.01}), 6)
    rates, totals = regression.compute_rates(ALL_ROWS)

    def compute_loss(w):
        logits = w[:3] + context[:, None] * w[3:]
        return (np.log(np.exp(logits).sum(1)) - logits[np.arange(3000), chosen]).sum()

    reached = -np.log(rates[chosen, np.arange(3000)] / totals).sum()
    assert math.isclose(reached, optimize.minimize(compute_loss, np.zeros(6)).fun, abs_tol=0.3)


@pytest.mark.usefixtures("use_large_data_path")
def test_a_large_regression_learns_the_same_on_any_number_of_threads(monkeypatch):
    rng, results = np.random.default_rng(0), []
    contexts = rng.integers(0, 9, (3, 5000))
    chosen = (contexts[0] + rng.integers(0, 3, 5000) * contexts[1]) % 12
    families = (FeatureMatrix.from_index(c, [(n, i) for i in range(9)], "f") for n, c in enumerate(contexts))
    bodies = FeatureMatrix.concatenate(FeatureMatrix.from_index(0 * chosen, [()], "always"), *families)
    for threads in (1, 5):
        with ThreadPoolExecutor(threads) as pool:
            monkeypatch.setattr("agent.learn.threads.count_cores", lambda threads=threads: threads)
            monkeypatch.setattr("agent.learn.threads.get_thread_pool", lambda pool=pool: pool)
            regression = RuleRegression(
                bodies, chosen, np.ones((12, 5000)), np.ones(5000), np.arange(5000) % 5
            )
            regression.optimize_fold(0, Regularizer(0.1), 4)
            results.append((list(regression.list_rules(0)), regression.validate_fold(0, Regularizer(0.1))))
    assert results[0] == results[1]
    assert results[0][1][0] > 1000 * math.log(1 / 12) + 100


def get_hypothesis_limits(model):
    return [x.value for x in model.get_statements(s.Setting) if x.name == "hypotheses"]


def test_a_fitted_model_lowers_the_hypothesis_limit_without_changing_beliefs():
    few = fit_cooking_model()
    assert get_hypothesis_limits(few) == [16]
    many = Model(x for x in few.statements if x != s.Setting("hypotheses", 16))
    beliefs = (
        [m for m in run_tracker(model, generate_cooking_events(1, 3)) if m.kind == "belief"]
        for model in (few, many)
    )
    for one, other in zip(*beliefs, strict=True):
        assert all(abs(one.intentions.get(x, 0) - other.intentions.get(x, 0)) < 0.01 for x in RECIPES)


def test_there_are_more_hypotheses_than_intentions_however_easy_these_are():
    events = []
    for stream, n in product(range(6), range(16)):
        events += [Action(f"s{stream}", 10.0 * n + i, f"do{n}_{i}") for i in range(2)]
        events.append(Label(f"s{stream}", 10.0 * n, 10.0 * n + 1, f"goal{n}"))
    assert get_hypothesis_limits(fit(read_episodes(events))) == [24]


@pytest.mark.parametrize("score", ["likelihood", "belief"])
@pytest.mark.parametrize(("needed", "stated"), [(30, [32]), (60, [])])
def test_hypotheses_are_not_reduced_at_the_cost_of_either_score(score, needed, stated, monkeypatch):
    validate_folds = FactorizedLearner.validate_folds

    def validate_with_penalty(self, tables, labels=None):
        likelihood, filtered = validate_folds(self, tables, labels)
        if tables[0][0]["hypotheses"] >= needed:
            return likelihood, filtered
        return (likelihood - 0.01, filtered) if score == "likelihood" else (likelihood, 0.9 * filtered)

    monkeypatch.setattr(FactorizedLearner, "validate_folds", validate_with_penalty)
    assert get_hypothesis_limits(fit(read_episodes(generate_cooking_events(0, 8)))) == stated


@pytest.mark.parametrize(
    ("line", "stated"),
    [
        ("hypotheses 100.", [100]),
        ("hypotheses 100.  # fit found 32 to be enough", [100]),
        ("hypotheses 32.  # fit found 32 to be enough", [16]),
        ("pace 1. x2 :: cup <- last kettle frozen.", []),
    ],
)
def test_a_refit_chooses_hypotheses_again_unless_an_authored_statement_applies(line, stated):
    given = attach_comments(parse_model(f"action cup, kettle.\n{line}"))
    assert get_hypothesis_limits(fit(read_episodes(generate_cooking_events(0, 8)), given)) == stated


def test_the_order_in_which_folds_were_fitted_does_not_matter():
    rng, results = np.random.default_rng(0), []
    context, chosen, folds = rng.integers(0, 2, (3, 200))
    bodies = FeatureMatrix.concatenate(
        FeatureMatrix.from_index(0 * context, [()], "always"),
        FeatureMatrix.from_index(context - 1, ["c"], "f"),
    )
    for order in ((0, 1, ALL_ROWS), (1, 0, ALL_ROWS)):
        regression = RuleRegression(bodies, chosen, np.ones((2, 200)), np.ones(200), folds)
        for fold in order:
            regression.optimize_fold(fold, Regularizer(0.01), 1)
        results.append(list(regression.list_rules(ALL_ROWS)))
    assert results[0] == results[1]


def test_every_fold_sees_a_fluent_that_the_first_has_no_rule_for():
    declarations = parse_model("action a, b. fluent lit.").statements
    events = [Fact("s", 0.0, "lit", True), *(Action("s", 1.0 + n, "a") for n in range(10))]
    learner = FactorizedLearner(list(declarations), read_episodes(events), [], [])
    fluent_statements = parse_model("action a, b. fluent lit. x99 :: a <- lit.").statements
    learner.build_statements = lambda fold: fluent_statements if fold else declarations
    likelihood, _ = learner.validate_folds(learner.compile_folds())
    assert likelihood[-1] == pytest.approx(math.log(9.9) - 10, abs=0.01)


def test_a_coarse_clock_is_detected():
    assert [
        detect_clock_resolution(np.array(g)) for g in ([1.0, 1, 0, 3], [0.3, 0.1, 0.5], [0.123, 1.7])
    ] == [
        1,
        0.1,
        0,
    ]


def test_the_command_writes_a_model_and_never_over_a_recording(tmp_path):
    log = tmp_path / "log.jsonl"
    log.write_bytes(b"\n".join(map(msgspec.json.encode, generate_cooking_events(0, 8))))

    def run_fit(*args):
        main = [sys.executable, "-c", "from agent.cli.main import main; main()"]
        return subprocess.run([*main, "fit", log, *args], capture_output=True, text=True)

    assert run_fit("-o", tmp_path / "home.rules").returncode == 0
    assert parse_model((tmp_path / "home.rules").read_text()).get_names("intention") == sorted(RECIPES)
    refused = run_fit("-o", log)
    assert refused.returncode == 2 and "one of the recordings" in refused.stderr


def test_a_gap_that_recurs_exactly_is_forecast_exactly():
    rng, t, events = random.Random(0), 0.0, []
    for _ in range(400):
        t += 2.0 if rng.random() < 0.6 else 0.4 * rng.choice([1, 2, 3, 3, 8])
        events.append(Action("s", round(t, 1), rng.choice("ab")))
    [belief] = run_tracker(fit(read_episodes(events)), [Action("x", 0.0, "a")])
    assert belief.next.t == pytest.approx(2.0)


def test_an_intention_raised_by_a_fluent_cites_that_rule():
    model = parse_model("action a. fluent wet. a initiates wet. intention mop. 1e-6 :: mop. 5 :: mop <- wet.")
    started = next(m for m in run_tracker(model, [Action("x", 0.0, "a")]) if m.kind == "intention")
    assert [reason.rule for reason in started.because] == ["5 :: mop <- wet."]


def test_unknown_actions_in_between_do_not_change_the_intention_messages():
    events = [event for event in generate_cooking_events(1, 3) if isinstance(event, Action)]
    mixed = [x for event in events for x in (event, Action(event.stream, event.t + 0.5, "cough"))]
    messages = [
        [(m.t, m.state) for m in run_tracker(fit_cooking_model(), x) if m.kind == "intention"]
        for x in (events, mixed)
    ]
    assert messages[0] == messages[1] != []
