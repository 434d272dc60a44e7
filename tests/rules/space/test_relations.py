"""Relations against plain trigonometry, and the statements that declare them."""

import math
from random import Random

import pytest

from rules.errors import UserError
from rules.events import Action, End
from rules.load import parse_model
from rules.scenes import Entity, Scene
from rules.space.layout import Layout
from rules.space.relations import RelationTracker
from rules.syntax.printer import format_rule_file
from rules.world.state import Assignment

BASE = "action stop, reach(place). intention leave. "


def compute_updates(text, frames):
    updates = RelationTracker(Layout(parse_model(BASE + text)))
    return [
        x for n, frame in enumerate(frames) for x in updates.observe_scene(Scene("s", n / 10, tuple(frame)))
    ]


def get_final_relations(updates):
    facts = {}
    for x in updates:
        facts |= x.fluents if isinstance(x, Assignment) and x.stream == "s:1" else {}
    return {f"{name}({args[0]})": p for (name, args), p in facts.items() if p}


def build_frames(xs, *others):
    return [[Entity("1", "person", x, 0), *others] for x in xs]


@pytest.mark.parametrize("seed", range(20))
def test_relations_are_in_the_walkers_own_frame(seed):
    random = Random(seed)
    heading, bearing, distance = random.uniform(-3, 3), random.uniform(-3, 3), random.uniform(0.5, 4)
    ball = Entity("b", "ball", distance * math.cos(heading + bearing), distance * math.sin(heading + bearing))
    back = [n / 10 for n in range(-30, 1)]
    frames = [[Entity("1", "person", d * math.cos(heading), d * math.sin(heading)), ball] for d in back]
    margins = {
        "near": (1.5 - distance) / 0.25,
        "approaching": (math.cos(bearing) - 0.5) / 0.1,
        "moving_away": (-math.cos(bearing) - 0.5) / 0.1,
    }
    for name, centre in {"in_front": 0, "on_left": 90, "on_right": -90, "behind": 180}.items():
        margins[name] = (45 - abs(math.remainder(math.degrees(bearing) - centre, 360))) / 8
    facts = get_final_relations(compute_updates("".join(f"spatial {name}. " for name in margins), frames))
    for name, margin in margins.items():
        assert facts.get(f"{name}(ball#b)", 0) == pytest.approx(1 / (1 + math.exp(-margin)), abs=0.08)


def test_only_target_objects_are_computed_and_nobody_is_near_themselves():
    others = Entity("b", "ball", 0, 0.2), Entity("c", "cart", 0, 0.2), Entity("2", "player", 0, 0.2)
    assert get_final_relations(compute_updates("x2 :: stop <- near(ball).", build_frames([0], *others))) == {
        "near(ball#b)": 1
    }
    assert get_final_relations(
        compute_updates("x2 :: stop <- near('person#2').", build_frames([0], *others))
    ) == {"near(person#2)": 1}
    assert (
        len(get_final_relations(compute_updates("x2 :: stop <- near(O).", build_frames([0], *others)))) == 3
    )


def test_a_person_who_has_not_moved_has_no_heading():
    assert (
        get_final_relations(
            compute_updates("spatial in_front.", build_frames([0] * 9, Entity("b", "ball", 1, 0)))
        )
        == {}
    )


def test_within_excludes_distant_objects():
    text = "spatial in_front within 5m. landmark a: (4, 0). landmark b: (12, 0)."
    assert get_final_relations(compute_updates(text, build_frames(n / 10 for n in range(10)))) == {
        "in_front(a)": 1
    }


@pytest.mark.parametrize(("x", "p"), [(1, 1), (2, 0.5), (3, 0), (5, 1), (7, 0)])
def test_a_zone_may_be_concave(x, p):
    text = "spatial in_zone. zone u: (0, -3), (6, -3), (6, 3), (4, 3), (4, -1), (2, -1), (2, 3), (0, 3)."
    assert get_final_relations(compute_updates(text, build_frames([x]))).get("in_zone(u)", 0) == p


def test_a_static_scene_gives_no_further_updates():
    assert len(compute_updates("spatial near.", build_frames([0] * 50, Entity("b", "ball", 1.4, 0)))) == 1


def test_a_relation_performs_its_action_once_for_each_arrival_despite_jitter():
    outbound = [n / 10 for n in range(38)] + [3.7 + 0.1 * (-1) ** n for n in range(40)]
    text = "landmark door: (5, 0). near(X) performs reach(X)."
    actions = [
        x
        for x in compute_updates(text, build_frames([*outbound, 4, *outbound[::-1], *outbound, 4, 4]))
        if type(x) is Action
    ]
    assert [(x.action, x.args) for x in actions] == [("reach", ("door",))] * 2
    assert not [x for x in compute_updates(text, build_frames([5] * 5)) if type(x) is Action]


def test_a_track_timeout_clears_its_relations_and_ends_its_stream():
    others = Entity("b", "ball", 0, 0.2), Entity("2", "person", 0, 0.2)
    assert (
        len(
            get_final_relations(
                compute_updates("spatial near.", build_frames([0], *others) + build_frames([0] * 19))
            )
        )
        == 2
    )
    updates = compute_updates("spatial near.", build_frames([0], *others) + build_frames([0] * 21))
    assert get_final_relations(updates) == {}
    assert [x.stream for x in updates if isinstance(x, End)] == ["s:2"]


def test_spatial_statements_print_as_they_parse():
    text = """spatial near(ball, 'door#1') 2m soft 0.1m within 9m frozen. spatial behind 30deg.
        landmark 'door#1': (-1.5, 2m). zone porch: (0, 0), (1, 0), (1, 1). in_zone(Z) performs reach(Z)."""
    statements = parse_model(BASE + text).statements
    assert parse_model(format_rule_file(statements)).statements == statements


def test_a_declared_fluent_keeps_its_name():
    assert parse_model(BASE + "fluent near(a, b). x2 :: stop <- near(X, Y).").relations == {}


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("spatial infront.", "in_front"),
        ("spatial near 30deg.", "give near in m"),
        ("spatial near 1m soft 0m.", "soft must be"),
        ("spatial near. spatial near.", "given twice"),
        ("fluent near(x). spatial near.", "built in"),
        ("landmark a: (1s, 2).", "in metres"),
        ("zone a: (0, 0), (1, 1).", "3 to 256 corners"),
        ("x2 :: stop <- in_zone(porch).", "declare a zone"),
        ("zone porch: (0, 0), (1, 0), (1, 1). x2 :: stop <- in_zone(porhc).", "porch"),
        ("spatial near. stop initiates near(a).", "from the tracks alone"),
        ("plan leave: near(door).", "performs"),
        ("near(door) performs reach(X).", "X has no value"),
    ],
)
def test_invalid_statements_give_a_specific_error(text, expected_error):
    with pytest.raises(UserError, match=expected_error):
        parse_model(BASE + text)
