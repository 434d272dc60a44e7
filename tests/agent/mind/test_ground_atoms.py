from itertools import product

import pytest

from agent.mind.kernel.match.patterns import CONFLICT, unify_objects
from rules.events import Fact, format_ground_atom, parse_ground_atom
from rules.limits import KINDS
from rules.syntax import nodes as s
from rules.unify import match_atom
from tests.agent.mind.tracker_helpers import create_tracker, make_action, observe_events, select_triggers

OBJECT_IDS = {"_": 0, "rag": 1, "cup": 2, "rag#1": KINDS + 1, "rag#2": 2 * KINDS + 1, "cup#1": 3 * KINDS + 2}
PAIRS = """action use(thing, thing), take(thing). intention pair(thing, thing).
plan pair(X, Y): use(X, Y), use(X, Y), use(X, Y), take(X)."""
SOAKING = """action take(thing), look, soak(thing). intention wet(thing) lasts 1min. fluent near, blocked, clean(thing).
plan wet(X): take(X), look, soak(X). 0.0001 :: take. blocked holds when near."""


def test_python_and_the_kernel_unify_alike():
    variable = s.Variable("X")
    for args in product(OBJECT_IDS, repeat=3):
        expected = 0
        for arg in args:
            expected = CONFLICT if expected == CONFLICT else unify_objects.py_func(expected, OBJECT_IDS[arg])
        bindings = match_atom(s.Atom("p", (variable,) * 3), args, {})
        assert (CONFLICT if bindings is None else OBJECT_IDS[bindings.get(variable, "_")]) == expected


def test_a_guard_on_an_instance_does_not_narrow_the_intentions_kind():
    tracker = create_tracker(SOAKING + "assist fetch(X) when wet(X), clean(X).")
    events = [*(Fact("s", 0, "clean", True, (f"rag#{n}",)) for n in (1, 2)), make_action(1, "take rag")]
    assert [m.assist for m in select_triggers(observe_events(tracker, events), "assist")] == ["fetch(rag)"]


@pytest.mark.parametrize(
    ("facts", "expected"), [({"blocked": True}, 1), ({"near": True, "blocked": False}, 0)]
)
def test_an_observed_derived_guard_outlasts_a_model_edit(facts, expected):
    tracker, edited = create_tracker(SOAKING), create_tracker(SOAKING + "fluent other.")
    observe_events(tracker, [Fact("s", 0, name, holds) for name, holds in facts.items()])
    tracker.expire("s")
    edited.import_state(tracker.export_state())
    edited.observe(make_action(1, "look"))
    assert edited.world("s").probability("blocked") == expected


def test_each_argument_list_has_its_own_text():
    words = ["", "a", "a,b", "b", "'", "'a'", "(", ")", "a)", "','", " a"]
    for args in (args for length in range(4) for args in product(words, repeat=length)):
        assert parse_ground_atom(format_ground_atom("p", args)) == ("p", args)


def test_intentions_whose_arguments_contain_commas_have_separate_keys():
    tracker = create_tracker(PAIRS)
    observe_events(tracker, [make_action(1, "use a,b c"), make_action(2, "use a b,c")])
    restored = create_tracker(PAIRS)
    restored.import_state(tracker.export_state())
    belief, started = restored.observe(make_action(3, "use a,b c"))
    assert started.intention == "pair('a,b',c)"
    assert belief.intentions[started.intention] > 0.99 > 0.01 > belief.intentions["pair(a,'b,c')"]
