import pytest

from agent.mind.tracker import Tracker
from rules.aliases import NameAliases
from rules.events import Action, Fact, Label, Signals, normalize_name
from rules.load import PACKS, load_model, parse_model

FULL_WIDTH_TAKE = "\uff54\uff41\uff4b\uff45"


@pytest.mark.parametrize(
    "spellings",
    [("take", FULL_WIDTH_TAKE, "ta\u200bke"), ("caf\xe9", "Cafe\u0301"), ("floor -1", "floor\xa0\u22121")],
)
def test_names_that_look_alike_are_one(spellings):
    (name,) = set(map(normalize_name, spellings))
    assert normalize_name(name) == name


def test_different_names_stay_different():
    names = ["floor -1", "floor 1", "-1", "1", "काम", "कीम", "vol+", "vol-"]
    assert len(set(map(normalize_name, names))) == len(names)


def test_a_model_keeps_its_own_spelling_of_a_name():
    model = parse_model(
        f"action {FULL_WIDTH_TAKE}, floor_1. fluent 'e\u0301'. intention 'o\u0308'. fluent bad when 'co₂' > 1."
    )
    translate = NameAliases(model).translate_event
    assert translate(Action("s", 0, "take")).action == FULL_WIDTH_TAKE
    assert translate(Fact("s", 0, "\xe9", True)).fluent == "e\u0301"
    assert translate(Label("s", 0, 1, "\xf6")).intention == "o\u0308"
    assert translate(Signals("s", 0, {"co2": 1.0})).signals == {"co₂": 1.0}
    tracker = Tracker(model)
    for t, name in enumerate([FULL_WIDTH_TAKE, "floor -1", "other"]):
        tracker.observe(Action("s", t, normalize_name(name)))
    assert list(tracker.unknown) == ["other"]


def test_a_model_with_a_signed_name_distinguishes_signs():
    aliases = NameAliases(parse_model("action floor_minus_1, floor_2."))
    assert aliases.translate_event(Action("s", 0, "floor_minus_2")).action == "floor_minus_2"


@pytest.mark.parametrize("pack", PACKS)
def test_a_packs_names_are_unchanged(pack):
    model = load_model(pack)
    events = [Action("s", 0, name) for name in model.get_names("action")]
    assert list(map(NameAliases(model).translate_event, events)) == events
