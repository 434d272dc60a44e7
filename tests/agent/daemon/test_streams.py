"""Streams whose clocks misbehave, that fall silent, that are too many, or that have models of their own."""

import json
import random

import pytest

from tests.agent.daemon.rig import WALL, SimulatedDaemon
from tests.agent.soaking import MODEL, STEPS_UNTIL_ASSIST, make_episode


def build_moves(start, steps):
    return [{"t": start + step, "action": "move_to", "args": ["hall"]} for step in range(steps)]


def get_rejection_reasons(daemon):
    return [rejection["reason"].split(":")[0] for rejection in daemon.get_payloads("intentd/rejected")]


def test_late_repeated_and_reordered_events_end_in_the_ordered_belief():
    events = [event | {"id": f"e{event['t']}"} for n in range(8) for event in make_episode(start=5.0 * n)]
    shuffled = events + events[::3]
    random.Random(0).shuffle(shuffled)
    ordered, reordered = SimulatedDaemon(), SimulatedDaemon()
    for daemon, sent in (ordered, events), (reordered, shuffled):
        daemon.send_message("intentd/events/k", sent)
        daemon.send_message("intentd/events/k", make_episode(2, start=41.0))
    assert reordered.get_payloads("intentd/belief/k")[-1] == ordered.get_payloads("intentd/belief/k")[-1]
    assert get_rejection_reasons(reordered) == []


@pytest.mark.parametrize("kind", [{"action": "soak"}, {"alive": True}, {"signals": {"speed": 1}}])
@pytest.mark.parametrize("start", [0.0, WALL])
def test_one_implausible_timestamp_is_refused_and_changes_nothing(kind, start):
    daemon, undisturbed = SimulatedDaemon(), SimulatedDaemon()
    for event in make_episode(start=start):
        assert daemon.send_message("intentd/events/k", event) == undisturbed.send_message(
            "intentd/events/k", event
        )
        daemon.send_message("intentd/events/k", {"t": 9e9, **kind})
    assert get_rejection_reasons(daemon) == ["too far ahead"] * 5


@pytest.mark.parametrize(
    ("before", "start", "refused"),
    [
        (build_moves(5000, 5), 0.0, ["too late"] * 2),  # a producer restarts
        (build_moves(WALL, 5), 0.0, ["too late"] * 2),  # and has lost the date
        (build_moves(0, 5), WALL, ["too far ahead"]),  # and learns it
    ],
)
def test_a_stream_follows_a_clock_that_has_moved_and_loses_no_event(before, start, refused):
    daemon, fresh = SimulatedDaemon(), SimulatedDaemon()
    daemon.send_message("intentd/events/k", before)
    for item in (daemon, fresh):
        item.send_message("intentd/events/k", make_episode(STEPS_UNTIL_ASSIST, start=start))
        item.advance_time(1)
        item.send_message("intentd/events/k", {"action": "toggle_on", "args": ["sink"]})
    assert daemon.get_payloads("intentd/belief/k")[-1] == fresh.get_payloads("intentd/belief/k")[-1]
    assert daemon.get_states("assist") == fresh.get_states("assist") != []
    assert get_rejection_reasons(daemon) == refused


@pytest.mark.parametrize(("earlier", "wrong_time"), [([], 9e9), (build_moves(WALL - 9, 5), WALL + 86400)])
def test_one_wrong_timestamp_changes_nothing_for_the_events_after_it(earlier, wrong_time):
    daemon, reference = SimulatedDaemon(), SimulatedDaemon()
    for target, t in (daemon, wrong_time), (reference, WALL):
        target.send_message("intentd/events/k", earlier + build_moves(t, 1))
        target.send_message("intentd/events/k", make_episode(STEPS_UNTIL_ASSIST, start=WALL))
        target.advance_time(1)
        target.send_message("intentd/events/k", {"action": "toggle_on", "args": ["sink"]})
    assert daemon.get_payloads("intentd/belief/k")[-1] == reference.get_payloads("intentd/belief/k")[-1]
    assert daemon.get_states("assist") == reference.get_states("assist") != []


def test_a_moved_clock_ends_what_was_open():
    daemon = SimulatedDaemon()
    daemon.send_message("intentd/events/k", make_episode(STEPS_UNTIL_ASSIST, start=5000) + build_moves(0, 3))
    assert (
        daemon.get_payloads("intentd/assist/k")[-1]["reason"]
        == daemon.get_payloads("intentd/intention/k")[-1]["reason"]
        == "clock"
    )


@pytest.mark.parametrize("old", [build_moves(WALL - 600, 10), build_moves(0, 1) * 5])
def test_a_delayed_batch_or_one_event_repeated_is_no_new_clock(old):
    daemon = SimulatedDaemon()
    daemon.send_message("intentd/events/k", make_episode(STEPS_UNTIL_ASSIST, start=WALL) + old)
    assert (daemon.get_states("assist"), get_rejection_reasons(daemon)) == (
        ["start"],
        ["too late"] * len(old),
    )


@pytest.mark.parametrize("times", [[5000, 5001], [0, 9e9]])
def test_nor_is_a_car_blocked_by_its_clock(times):
    daemon = SimulatedDaemon("driving")
    for t in [*times, *range(1, 30)]:
        daemon.send_message("intentd/telemetry/car", {"t": t, "speed": t % 100})
    assert daemon.processor.trackers.get_latest_time("car") == 29
    assert len(get_rejection_reasons(daemon)) <= 3


@pytest.mark.parametrize(
    ("timed", "queue_delay", "states"), [(True, 60, []), (False, 60, []), (False, 5, ["start"])]
)
def test_a_queued_event_with_a_relative_time_or_none_is_as_old_as_it_may_be(timed, queue_delay, states):
    daemon = SimulatedDaemon()
    daemon.send_message("intentd/events/k", make_episode(1))
    daemon.system.elapsed += queue_delay
    rest = make_episode(STEPS_UNTIL_ASSIST)[0 if queue_delay > 5 and not timed else 1 :]
    daemon.send_message(
        "intentd/events/k", [event | {"t": event["t"] if timed else None} for event in rest], queue_delay
    )
    assert (daemon.get_states("intention"), daemon.get_states("assist")) == (["started"], states)


def test_an_event_from_the_end_of_an_outage_still_starts_its_assist():
    daemon = SimulatedDaemon()
    daemon.send_message("intentd/events/k", build_moves(0, 1))
    daemon.system.elapsed += 600
    daemon.send_message("intentd/events/k", make_episode(STEPS_UNTIL_ASSIST, start=595), queue_delay=600)
    [start] = daemon.get_payloads("intentd/assist/k")
    assert daemon.now.wall - start["sent"] == 600 - start["t"]


def test_an_idle_stream_expires_with_its_retained_topics_and_its_device():
    daemon = SimulatedDaemon(idle_expiry=1000.0, home_assistant=True)
    daemon.send_message("intentd/events/k", make_episode(STEPS_UNTIL_ASSIST))
    daemon.send_message("intentd/events/ended", [*make_episode(), {"t": 9, "end": True}])
    daemon.advance_time(999)
    assert len(daemon.get_retained()) == 8
    daemon.advance_time(2)
    assert (
        daemon.get_retained(),
        len(daemon.processor.router.registry),
        list(daemon.processor.trackers.instances[0].streams),
    ) == (
        {},
        0,
        [],
    )


def test_home_assistant_is_told_only_when_asked_and_a_name_stays_text():
    name = "{{ kitchen é }}"
    silent, daemon = SimulatedDaemon(), SimulatedDaemon(home_assistant=True)
    for item in (silent, daemon):
        item.send_message(f"intentd/events/{name}", make_episode(STEPS_UNTIL_ASSIST))
    devices = {
        topic: config for topic, config in daemon.get_retained().items() if topic not in silent.get_retained()
    }
    assert {config["state_topic"] for config in devices.values()} == set(silent.get_retained())
    for topic, config in devices.items():
        assert topic.startswith("homeassistant/sensor/") and topic.isascii() and " " not in topic
        assert config["device"]["name"] == name and "kitchen" not in config["value_template"]


def test_past_the_limit_a_new_stream_is_refused_until_another_has_ended():
    daemon = SimulatedDaemon(max_streams=2)
    for stream in "abca":
        daemon.send_message(f"intentd/events/{stream}", make_episode(1))
    [rejection] = daemon.get_payloads("intentd/rejected")
    assert (rejection["topic"], "max_streams" in rejection["reason"]) == ("intentd/events/c", True)
    daemon.send_message("intentd/events/b", {"t": 1, "end": True})
    daemon.send_message("intentd/events/c", make_episode(1))
    assert list(daemon.processor.router.registry.live) == ["a", "c"]


def test_each_stream_goes_to_the_model_of_its_topic_and_feedback_follows_it():
    daemon = SimulatedDaemon(None, models={"intentd/events/home-*": MODEL, "intentd/+/car": "driving"})
    for stream in ("home-1", "car", "other"):
        daemon.send_message(f"intentd/events/{stream}", make_episode(STEPS_UNTIL_ASSIST))
    assert "accelerate" in daemon.get_payloads("intentd/belief/car")[0]["intensity"]
    assert set(get_rejection_reasons(daemon)) == {"no model is set for this topic"}
    daemon.send_message(
        "intentd/feedback/home-1",
        {"id": daemon.get_payloads("intentd/assist/home-1")[0]["id"], "result": "done"},
    )
    assert daemon.get_states("assist", "home-1") == ["start", "done"]


def test_coalescing_keeps_each_streams_last_belief_every_changed_fluent_and_all_triggers():
    daemon, whole = SimulatedDaemon(), SimulatedDaemon()
    daemon.processor.outputs.is_coalescing = True
    for item in (daemon, whole):
        item.send_message("intentd/events/k", make_episode())
    [belief] = daemon.processor.outputs.pop_coalesced_beliefs()
    assert json.loads(belief.payload) == whole.get_payloads("intentd/belief/k")[-1] | {
        "fluents": {"running(sink)": 1.0}
    }
    assert daemon.published == [publication for publication in whole.published if publication.qos]
