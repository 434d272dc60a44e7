"""`fit --fetch` and `eval`, from recordings to assists that arrive in time."""

import json
import shutil

import pytest

from adapters.recordings import read_events
from agent.cli.fit import FitOptions, fit_recordings
from agent.cli.options import ReadArguments
from agent.learn.corpus import read_episodes
from agent.learn.evaluation.comparison import compare_decisions
from agent.learn.fetch import FetchRequest
from agent.learn.split import split_by_time
from agent.mind.state.serialization import has_stream
from agent.mind.tracker import Tracker
from agent.output_files import write_outputs
from rules.errors import UserError
from rules.events import Action, Control, End, Fact, Feedback, Label
from rules.load import load_model, parse_model
from tests.conftest import ROOT

LOG = str(ROOT / "docs/examples/log.csv")
REQUEST = FetchRequest("take", 4.0, 30.0)


def fit_to_file(path, **options):
    write_outputs(fit_recordings([LOG], ReadArguments(), path, FitOptions(**options))[1])
    return path


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return fit_to_file(tmp_path_factory.mktemp("model") / "home.rules", fetch=REQUEST)


@pytest.fixture
def model_copy(fitted, tmp_path):
    return shutil.copytree(fitted.parent, tmp_path / "copy") / fitted.name


def make_tea(t, vessel="cup"):
    steps = [
        ("fill", "kettle"),
        ("switch_on", "kettle"),
        ("take", vessel),
        ("take", "teabag"),
        ("pour", "kettle"),
    ]
    return [Action("s", t + 5.0 * index, action, (thing,)) for index, (action, thing) in enumerate(steps)]


def get_starts(tracker, events):
    messages = [message for event in events for message in tracker.observe(event)]
    return [message for message in messages if message.kind == "assist" and message.state == "start"]


def test_an_object_is_fetched_once_in_time_and_with_its_counts(fitted):
    cup, teabag = get_starts(Tracker(load_model(str(fitted))), make_tea(0))
    assert [(x.t, x.assist) for x in (cup, teabag)] == [(0, "fetch(cup)"), (0, "fetch(teabag)")]
    assert 4 < cup.needed_at < teabag.needed_at < 30
    assert "after fill(kettle), take(cup) followed in 10 of 10 cases" in cup.because[0].text


@pytest.mark.parametrize("is_frozen", [False, True])
def test_counts_follow_a_new_habit_through_ends_and_restarts_until_forgotten(model_copy, is_frozen):
    if is_frozen:
        model_copy.write_text(model_copy.read_text().replace(".\nassist fetch", " frozen.\nassist fetch"))
    model = load_model(str(model_copy))
    tracker = Tracker(model)
    for day in range(40):
        get_starts(tracker, [*make_tea(86400 * day, "mug"), End("s", 86400 * day + 100.0, True)])
    restored = Tracker(model)
    restored.import_state(tracker.export_state())
    fetched = {start.args[0] for start in get_starts(restored, make_tea(0, "mug"))}
    assert fetched == {"teabag", "cup" if is_frozen else "mug"}
    restored.forget("s")
    assert not has_stream(restored.export_state(), "s")
    assert get_starts(restored, make_tea(0))[0].assist == "fetch(cup)"


@pytest.mark.parametrize(
    ("content", "message"), [(None, "copy it with the rule file"), (b"other", "another fit")]
)
def test_missing_or_stale_weights_are_a_clear_error(model_copy, content, message):
    weights = model_copy.with_name("home.take.safetensors")
    weights.write_bytes(content) if content else weights.unlink()
    with pytest.raises(UserError, match=message):
        load_model(str(model_copy))


@pytest.mark.parametrize("fetch", [None, FetchRequest("take", horizon=40.0)])
def test_a_refit_keeps_the_weights_and_the_edited_assist(model_copy, tmp_path, fetch):
    text = model_copy.read_text().replace("take(X) within 30s", "take(X) within 30s, not busy")
    model_copy.write_text(f"{text}fluent busy.\n")
    refitted = fit_to_file(tmp_path / "new.rules", rules=str(model_copy), keep_rules=True, fetch=fetch)
    horizon = "40s" if fetch else "30s"
    assert refitted.read_text().endswith(
        f"assist fetch(X) when need take(X) within {horizon}, not busy lead_time 4s.\n"
    )
    assert get_starts(Tracker(load_model(str(refitted))), make_tea(0))


def test_a_rule_may_name_the_need_that_the_fit_will_provide(tmp_path):
    given = tmp_path / "given.rules"
    given.write_text("action take(thing). assist bring(X) when need take(X) within 25s lead_time 3s.")
    model = load_model(str(fit_to_file(tmp_path / "m.rules", rules=str(given), fetch=FetchRequest("take"))))
    assert (model.learned_needs["take"].lead_time, model.learned_needs["take"].horizon) == (3, 25)
    assert {start.name for start in get_starts(Tracker(model), make_tea(0))} == {"bring"}


def test_split_fits_and_scores_beside_the_table(intentd):
    result = intentd(
        "eval", LOG, "--split", 0.8, "--fetch", "take", "--lead-time", "4s", "--horizon", "30s", "--json"
    )
    report = json.loads(result.stdout)
    model, table = (report["methods"][name]["figures"] for name in ("model", "table"))
    assert report["actions"] == 30
    assert model["needs"] == table["needs"] == 10
    assert model["net_utility"] == pytest.approx(
        model["need_recall"] * (2 - 1 / model["need_precision"]), abs=1e-3
    )
    assert model["net_utility"] > 0.4 and model["need_lead_s"] >= 4


def test_split_cuts_one_calendar_at_one_time_and_keeps_other_episodes_whole():
    earlier, later = split_by_time(read_episodes(read_events(LOG)), 0.5)
    assert max(x.actions[-1].t for x in earlier) < min(x.actions[0].t for x in later)
    episodes = read_episodes(Action(stream, float(t), "wave") for stream in "abcd" for t in range(5))
    assert [[x.stream for x in part] for part in split_by_time(episodes, 0.75)] == [["a", "b", "c"], ["d"]]


ALARM = "action wave. fluent hot. resource arm. assist cool when hot for {}s using arm."


def test_two_models_are_compared_with_the_recorded_feedback(intentd, tmp_path):
    models, events = [parse_model(ALARM.format(seconds)) for seconds in (1, 3)], [Fact("s", 0.0, "hot", True)]
    tracker = Tracker(models[0])
    [start] = get_starts(tracker, [*events, Action("s", 2.0, "wave")])
    events += [Action("s", 2.0, "wave"), Feedback("s", 5.0, start.id, "done")]
    [difference] = compare_decisions(models, events)
    assert (difference.trigger, difference.starts, difference.feedback) == ("cool", (1, 3), "done")
    for name, seconds in ("a.rules", 1), ("b.rules", 3):
        (tmp_path / name).write_text(ALARM.format(seconds))
    lines = '{"t": 0, "fluent": "hot"}\n{"t": 2, "action": "wave"}\n'
    output = intentd(
        "eval", "-", "--model", tmp_path / "a.rules", "--model", tmp_path / "b.rules", input=lines
    ).stdout
    assert "assist cool: model at t=1.0, model_2 at t=3.0" in output


def test_an_assertion_becomes_a_label_until_the_next_or_a_long_interval():
    events = [Control("s", 0.0, "tea", holds=True), Control("s", 30.0, "toast", holds=True)]
    events += [Action("s", t, "wave") for t in (10.0, 20.0, 40.0, 5000.0)]
    assert read_episodes(events)[0].labels == [Label("s", 0, 20, "tea"), Label("s", 30, 40, "toast")]
