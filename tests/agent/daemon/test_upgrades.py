"""State directories that releases really wrote (see upgrades/story.py) are continued as if nothing had happened."""

import json
import tarfile
from functools import cache
from pathlib import Path

import pytest

from agent.daemon.journal.snapshots import FORMAT, SnapshotFile
from tests.agent.daemon.rig import SimulatedDaemon
from tests.agent.daemon.upgrades import story
from tests.agent.soaking import MODEL

ARCHIVES = sorted(path.name for path in story.HERE.glob("*.tar.xz"))

EDIT = "action wave. fluent powered, touched(thing). initially powered. toggle_on(X) initiates touched(X).\n"
INSTRUCTIONS = """
A stored state directory no longer continues as it did. Keep the names of stored fields, or raise FORMAT in
agent/daemon/journal/snapshots.py, convert the earlier format, and add an archive:
    python -m tests.agent.daemon.upgrades.story tests/agent/daemon/upgrades/format-N.tar.xz
"""


@pytest.fixture(autouse=True)
def few_resident_streams(monkeypatch):
    monkeypatch.setattr("agent.mind.state.cache.MAX_RESIDENT_STREAMS", story.RESIDENT_STREAM_COUNT)


@cache
def run_uninterrupted(variant):
    return summarize_publications(story.send_second_half(story.run_first_half(variant)))


def summarize_publications(publications):
    """Probabilities may move a little from release to release, and deadlines with them."""
    messages = [(item.topic, json.loads(item.payload)) for item in publications if item.payload]
    fields = "id", "state", "reason", "intention", "assist", "fluents", "error"
    return [
        (topic, {key: item[key] for key in fields if key in item})
        for topic, item in messages
        if "/belief/" not in topic or item["cause"] == "event"
    ]


def open_archive(archive, variant, directory, is_edited=False):
    with tarfile.open(story.HERE / archive) as tar:
        tar.extractall(directory, filter="data")
    model = directory / "cell.rules"
    text = (story.HERE / "cell.rules").read_text()
    model.write_text(text.replace("action move_to", EDIT + "action move_to") if is_edited else text)
    return story.create_daemon(variant, directory / variant, story.END_TIME, model)


def test_the_current_format_has_an_archive():
    assert f"format-{FORMAT}.tar.xz" in ARCHIVES, INSTRUCTIONS


@pytest.mark.parametrize("variant", story.VARIANTS)
@pytest.mark.parametrize("archive", ARCHIVES)
def test_all_that_follows_an_upgrade_is_as_in_an_uninterrupted_run(archive, variant, tmp_path):
    daemon = open_archive(archive, variant, tmp_path)
    assert daemon.published == [], INSTRUCTIONS
    assert summarize_publications(story.send_second_half(daemon)) == run_uninterrupted(variant), INSTRUCTIONS


@pytest.mark.parametrize("is_edited", [False, True])
@pytest.mark.parametrize("archive", ARCHIVES)
def test_facts_cooldowns_ids_and_devices_survive_an_upgrade_and_the_next_start(archive, is_edited, tmp_path):
    daemon = open_archive(archive, "plain", tmp_path, is_edited)
    assert daemon.journal.is_snapshot_due and daemon.journal.write_snapshot()
    assert SnapshotFile(daemon.directory).read_snapshot().format == FORMAT
    assert daemon.restart() == []
    assert story.send_action(daemon, "a:ann", "toggle_on sink", id="once", t=0) == []
    assert daemon.send_message("doors/hall", {"open": True}) == []
    story.send_action(daemon, "a:ann", "reach screw")
    assert "hand(screw)" in [
        item["assist"] for item in daemon.get_payloads("intentd/assist/a:ann")
    ]  # only if gloved
    [(_, belief)] = story.send_action(daemon, "b:dee", "toggle_on tap", ago=daemon.system.elapsed - 3.05)
    assert belief["fluents"] == {"running(tap)": 1} | ({"touched(tap)": 1} if is_edited else {})
    if is_edited:
        world = daemon.processor.trackers.get_tracker("a:ann").world("a:ann")
        assert {("powered", ()), ("touched", ("sink",))} <= world.facts.keys()
    for seconds, assists in (100, []), (600, ["start"]):
        daemon.advance_time(seconds)
        story.send_soak_plan(daemon, "d:flo")
        assert daemon.get_states("intention", "d:flo")[-1] == "started"
        assert daemon.get_states("assist", "d:flo") == assists


def test_evicted_streams_are_restored_exactly(tmp_path):
    daemon, uninterrupted = story.run_first_half("plain", tmp_path), story.run_first_half("plain")
    assert daemon.journal.write_snapshot()
    daemon.restart()
    assert story.send_second_half(daemon) == story.send_second_half(uninterrupted)


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("fluent running(thing).", "# The tap's state\r\n\r\nfluent  running(thing).  # or not", True),
        ("lasts 20s", "lasts 21s", False),
        ("'tap #1'", "'tap #2'", False),
    ],
)
def test_comments_and_spacing_do_not_make_another_model(old, new, same, tmp_path):
    text, model, keys = (
        Path(MODEL).read_text() + "initially running('tap #1').\n",
        tmp_path / "m.rules",
        set(),
    )
    for version in text, text.replace(old, new):
        model.write_text(version)
        keys.add(SimulatedDaemon(str(model)).processor.trackers.key)
    assert len(keys) == (1 if same else 2)
