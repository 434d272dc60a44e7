"""Conditions on duration, time of day and absence start at the right instant between events."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from rules.events import Fact, Heartbeat
from tests.agent.mind.tracker_helpers import create_tracker, make_action, observe_events, select_triggers

HOME = """action wake, pills, switch_on(device), switch_off(device). fluent running(device), taken, present.
switch_on(D) initiates running(D). switch_off(D) terminates running(D). pills initiates taken. wake terminates taken.
"""
STOVE = HOME + "assist warn(D) when running(D) for 45min."
REMINDER = HOME + "timezone 'Europe/Paris'. assist remind(pills) when time 09:00 to 10:00, not taken."


def get_start_times(tracker, events):
    messages = observe_events(tracker, events) + tracker.finish()
    return [(m.t, m.assist) for m in select_triggers(messages, "assist") if m.state == "start"]


def parse_paris_time(text):
    return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo("Europe/Paris")).timestamp()


def test_a_duration_counts_from_the_last_interruption():
    events = [
        make_action(0, "switch_on stove"),
        make_action(100, "switch_on iron"),
        make_action(2000, "switch_off stove"),
    ]
    events += [make_action(2100, "switch_on stove"), make_action(2200, "switch_on stove")]
    assert get_start_times(create_tracker(STOVE), events) == [(2800, "warn(iron)"), (4800, "warn(stove)")]


def test_an_alert_recurs_only_after_its_cause_has_ceased():
    events = [
        make_action(0, "switch_on stove"),
        make_action(5000, "wake"),
        make_action(6000, "switch_off stove"),
        make_action(7000, "switch_on stove"),
    ]
    assert get_start_times(create_tracker(STOVE), events) == [(2700, "warn(stove)"), (9700, "warn(stove)")]


def test_a_guard_delays_an_alert_and_does_not_repeat_it():
    tracker = create_tracker(STOVE.replace("45min", "45min, not present"))
    presence = [
        Fact("s", t, "present", holds)
        for t, holds in [(1.0, True), (3000.0, False), (4000.0, True), (4001.0, False)]
    ]
    assert get_start_times(tracker, [make_action(0, "switch_on stove"), *presence]) == [(3000, "warn(stove)")]


def test_a_negated_duration_counts_from_when_the_fluent_ended():
    tracker = create_tracker(HOME + "assist lock when not present for 10min.")
    events = [Fact("s", 0.0, "present", True), Fact("s", 5000.0, "present", False)]
    assert get_start_times(tracker, events) == [(5600, "lock")]


@pytest.mark.parametrize("edit", ["", "action nod."])
def test_a_duration_survives_a_restart(edit):
    tracker = create_tracker(STOVE)
    observe_events(
        tracker, [make_action(0, "switch_on stove"), *(make_action(n, "wake") for n in range(1, 200))]
    )
    restored = create_tracker(STOVE + edit)
    restored.import_state(tracker.export_state())
    assert get_start_times(restored, []) == [(2700, "warn(stove)")]


def test_absence_is_reported_once_for_each_interval():
    events = [
        make_action(0, "wake"),
        make_action(3600, "wake"),
        make_action(9000, "wake", by="robot"),
        make_action(100_000, "wake"),
    ]
    starts = get_start_times(create_tracker(HOME + "assist check_in when no action for 4h."), events)
    assert starts == [(18_000, "check_in"), (114_400, "check_in")]


def test_a_daily_reminder_follows_the_zone_through_a_change_of_offset():
    times = ["2027-03-26T07:00", "2027-03-27T08:00", "2027-03-27T22:00", "2027-03-29T11:00"]
    events = [
        make_action(parse_paris_time(t), action)
        for t, action in zip(times, ["wake", "pills", "wake", "wake"], strict=True)
    ]
    expected = [(parse_paris_time(f"2027-03-{day}T09:00"), "remind(pills)") for day in (26, 28, 29)]
    assert get_start_times(create_tracker(REMINDER), events) == expected


def test_a_stream_of_heartbeats_alone_gets_its_reminder():
    tracker, t = create_tracker(REMINDER), parse_paris_time("2027-01-05T09:00")
    messages = observe_events(tracker, [Heartbeat("s", t + offset, True) for offset in (-3, -1, 1)])
    assert [(m.t, m.intention, m.intention_p) for m in select_triggers(messages)] == [(t, None, None)]


def test_a_reminder_under_an_intention_recurs_daily():
    text = HOME + "intention day lasts 30d. 1 :: day. x9 :: wake <- during day. 1e-9 :: wake. 1e-9 :: pills."
    text += "1e-9 :: switch_on. 1e-9 :: switch_off. assist remind when day, time 09:00 to 10:00, not taken."
    starts = get_start_times(
        create_tracker(text), [make_action(7 * 3600, "wake"), make_action(35 * 3600, "wake")]
    )
    assert starts == [(9 * 3600, "remind"), (33 * 3600, "remind")]
