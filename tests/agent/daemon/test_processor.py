"""The daemon's logic on the real tracker, on a simulated clock."""

import json
import math

import msgspec
import pytest
from structlog.testing import capture_logs

from adapters.codec import decode_events
from adapters.telemetry.sources import BareSource
from agent.daemon.core.entries import EntryKind, JournalEntry
from agent.daemon.core.outbox import drop_superseded_state
from agent.daemon.core.rejections import BURST
from agent.mind.tracker import Tracker
from rules.load import load_model
from tests.agent.daemon.rig import WALL, SimulatedDaemon
from tests.agent.soaking import MODEL, STEPS_UNTIL_ASSIST, filter_triggers, make_episode


@pytest.fixture
def assisting_daemon():
    """A daemon with an assist open on the stream `k`."""
    daemon = SimulatedDaemon()
    daemon.send_message("intentd/events/k", make_episode(STEPS_UNTIL_ASSIST))
    assert daemon.get_states("assist") == ["start"]
    return daemon


def replay_triggers(events):
    tracker = Tracker(load_model(MODEL))
    decoded = decode_events(json.dumps(events).encode(), "k", 0.0)
    messages = [message for event in decoded for message in tracker.observe(event)] + tracker.finish()
    return filter_triggers((f"intentd/{m.kind}/k", json.loads(msgspec.json.encode(m))) for m in messages)


def test_each_kind_has_its_quality_of_service_and_retention(assisting_daemon):
    assert {(p.topic, p.qos, p.retain) for p in assisting_daemon.published} == {
        ("intentd/belief/k", 0, False),
        ("intentd/intention/k", 1, True),
        ("intentd/assist/k", 1, False),
        ("intentd/open_assists/k", 1, True),
    }


def test_triggers_say_when_they_were_sent(assisting_daemon):
    assert (
        assisting_daemon.get_payloads("intentd/assist/k")[0]["sent"]
        == assisting_daemon.get_payloads("intentd/intention/k")[0]["sent"]
        == WALL
    )
    assert assisting_daemon.get_payloads("intentd/open_assists/k")[0][
        "assists"
    ] == assisting_daemon.get_payloads("intentd/assist/k")


def test_an_array_gives_every_trigger_but_only_its_last_list_of_open_assists():
    whole, separate = SimulatedDaemon(), SimulatedDaemon()
    whole.send_message("intentd/events/k", make_episode())
    for event in make_episode():
        separate.send_message("intentd/events/k", event)
    assert [item for item in whole.published if item.id] == [item for item in separate.published if item.id]
    assert whole.get_states("assist") == ["start", "cancel"]
    assert whole.get_payloads("intentd/open_assists/k") == separate.get_payloads("intentd/open_assists/k")[1:]


@pytest.mark.parametrize("gap", [0.5, 1.0, 4.0, 15.0, 60.0])
@pytest.mark.parametrize("steps", [STEPS_UNTIL_ASSIST, None])
def test_events_that_come_on_time_give_the_triggers_of_a_replay(gap, steps):
    daemon, events, live = SimulatedDaemon(), make_episode(steps, gap=gap), []
    for event, delay in zip(events, [0.0, 0.2, 0.0, 0.2, 0.1], strict=False):
        live += daemon.advance_time(event["t"] + delay - daemon.system.elapsed)
        live += daemon.send_message("intentd/events/k", event)
    live += daemon.advance_time(1e6)
    assert filter_triggers(live) == replay_triggers(events)


def test_inactivity_ends_everything_and_then_costs_nothing(assisting_daemon):
    assisting_daemon.advance_time(1e6)
    assert assisting_daemon.get_states("intention") == ["started", "retracted"]
    assert assisting_daemon.get_states("assist") == ["start", "cancel"]
    assert assisting_daemon.get_payloads("intentd/open_assists/k")[-1]["assists"] == []
    assert assisting_daemon.processor.get_next_alarm() == math.inf


def test_each_stream_keeps_its_own_clock(assisting_daemon):
    assisting_daemon.send_message("intentd/events/other", make_episode(STEPS_UNTIL_ASSIST, start=WALL))
    assisting_daemon.advance_time(0.2)
    assert (
        assisting_daemon.get_states("assist") == assisting_daemon.get_states("assist", "other") == ["start"]
    )


def test_an_event_with_no_time_happens_now_on_its_streams_clock(assisting_daemon):
    assisting_daemon.advance_time(0.5)
    assisting_daemon.send_message("intentd/events/k", {"action": "toggle_on", "args": ["sink"]})
    assisting_daemon.send_message("intentd/events/new", {"action": "toggle_on", "args": ["sink"]})
    assert assisting_daemon.get_payloads("intentd/belief/k")[-1]["t"] == STEPS_UNTIL_ASSIST - 1 + 0.5
    assert assisting_daemon.get_payloads("intentd/belief/new")[-1]["t"] == WALL + 0.5


@pytest.mark.parametrize(
    ("result", "state"), [("done", "done"), ("failed", "cancel"), ("declined", "cancel")]
)
def test_feedback_ends_the_assist_and_leaves_the_intention(assisting_daemon, result, state):
    assisting_daemon.send_message(
        "intentd/feedback/k",
        {"id": assisting_daemon.get_payloads("intentd/assist/k")[0]["id"], "result": result},
    )
    assert assisting_daemon.get_states("assist")[:2] == ["start", state]
    assert assisting_daemon.get_states("intention") == ["started"]


def test_a_stream_whose_heartbeats_stop_goes_stale(assisting_daemon):
    for _ in range(3):
        assisting_daemon.send_message("intentd/events/k", {"alive": True})
        assisting_daemon.advance_time(0.1)
    assisting_daemon.advance_time(1e6)
    assert assisting_daemon.get_payloads("intentd/assist/k")[-1]["reason"] == "stale"


def test_after_an_end_the_clock_may_start_again(assisting_daemon):
    assisting_daemon.send_message("intentd/events/k", {"t": 5000.0, "end": True})
    assisting_daemon.send_message("intentd/events/k", make_episode(STEPS_UNTIL_ASSIST))
    assisting_daemon.advance_time(0.2)
    assert assisting_daemon.get_states("assist") == ["start", "cancel", "start"]


def test_stopping_ends_what_is_open(assisting_daemon):
    assisting_daemon.apply_entry(JournalEntry(EntryKind.STOP, "", *assisting_daemon.now))
    assert assisting_daemon.get_payloads("intentd/assist/k")[-1]["reason"] == "shutdown"
    assert assisting_daemon.get_payloads("intentd/intention/k")[-1]["active"] == []
    assert assisting_daemon.processor.get_retained_state() == []


def test_an_assist_that_expired_in_the_brokers_queue_neither_starts_nor_ends():
    daemon = SimulatedDaemon()
    daemon.send_message(
        "intentd/events/k", make_episode(STEPS_UNTIL_ASSIST, start=WALL - 3600), queue_delay=10
    )
    daemon.send_message(
        "intentd/events/fresh", make_episode(STEPS_UNTIL_ASSIST, start=WALL - 3), queue_delay=10
    )
    daemon.advance_time(1e6)
    assert daemon.get_states("assist") == []
    start, _ = daemon.get_payloads("intentd/assist/fresh")
    assert start["sent"] == start["t"] < WALL


@pytest.mark.parametrize(("queued", "states"), [(False, ["start", "cancel"]), (True, [])])
def test_nor_does_one_that_a_deadline_after_an_old_event_calls_for(tmp_path, queued, states):
    model = tmp_path / "waiting.rules"
    model.write_text(
        "action wave. intention want_help lasts 20s. 0.001 :: wave.\n"
        "2 :: want_help <- wave decay 5s. assist come when want_help."
    )
    daemon = SimulatedDaemon(str(model))
    daemon.send_message("intentd/events/k", {"t": WALL - 3600, "action": "wave"}, queue_delay=10 * queued)
    assert daemon.get_states("intention") == []
    daemon.advance_time(1e6)
    assert daemon.get_states("intention")[0] == "started"
    assert daemon.get_states("assist")[:2] == states


def test_what_an_earlier_run_left_open_is_ended_once(assisting_daemon):
    retained = {p.topic: p.payload for p in assisting_daemon.published if p.retain}
    retained |= {"intentd/events/k": b'{"action": "soak"}', "intentd/intention/odd": b"[1]"}
    for _ in range(2):
        daemon = SimulatedDaemon()
        for topic, payload in retained.items():
            daemon.record_publications(daemon.processor.handle_retained_message(topic, payload, daemon.now))
        retained |= {p.topic: p.payload for p in daemon.published if p.retain}
        assisting_daemon.published += daemon.published
    assert assisting_daemon.get_states("assist") == ["start", "cancel"]
    assert assisting_daemon.get_states("intention") == ["started", "retracted"]
    assert len({assist["id"] for assist in assisting_daemon.get_payloads("intentd/assist/k")}) == 1
    assert assisting_daemon.get_payloads("intentd/open_assists/k")[-1]["assists"] == []


def test_what_this_run_has_opened_again_is_no_orphan(assisting_daemon):
    retained = [p for p in assisting_daemon.published if p.retain]
    assert [
        assisting_daemon.processor.handle_retained_message(p.topic, p.payload, assisting_daemon.now)
        for p in retained
    ] == [[], []]


def test_the_first_belief_is_sent_before_the_rest_of_its_array_is_processed():
    daemon, sent = SimulatedDaemon(), []

    def send_message(beliefs):
        sent.append((len(beliefs), daemon.processor.trackers.get_latest_time("k")))

    daemon.journal.send_next_belief = send_message
    daemon.send_message("intentd/events/k", make_episode())
    assert sent == [(1, 0)]
    assert daemon.get_payloads("intentd/belief/k")[0]["t"] > 0


def test_labels_are_not_used():
    daemon = SimulatedDaemon()
    assert daemon.send_message("intentd/events/k", {"t": 0, "until": 9, "intention": "want_to_soak"}) == []
    assert daemon.processor.get_next_alarm() == math.inf


@pytest.mark.parametrize(
    ("topic", "payload", "reason"),
    [
        ("intentd/events/k", b"{oops", "not valid JSON"),
        ("intentd/events/k", b"", "empty"),
        ("intentd/events/k", b'{"action": "put", "t": NaN}', "finite"),
        ("intentd/events/k", b'{"action": "put", "p": 7}', "between 0 and 1"),
        ("intentd/events/k", b'{"action": "put", "stream": "other"}', "its topic names"),
        ("intentd/events/k/more", b'{"action": "put"}', "no / in STREAM"),
        ("intentd/events/", b'{"action": "put"}', "stream name is empty"),
        ("intentd/feedback/k", b'{"id": "x", "result": "maybe"}', "done, failed, declined"),
        ("intentd/handmethat/k", b"\xff\xfe", "not valid"),
        ("intentd/telemetry/k", b'{"gap": 3}', "needs `speed`"),
    ],
)
def test_a_bad_message_gets_a_reason_and_harms_nothing(topic, payload, reason):
    daemon, answers = SimulatedDaemon(), []
    for event in make_episode():
        [(where, rejection)] = daemon.send_message(topic, payload)
        assert (where, rejection["topic"]) == ("intentd/rejected", topic)
        assert reason in rejection["reason"]
        answers += daemon.send_message("intentd/events/k", event)
    undisturbed = SimulatedDaemon()
    assert answers == [
        answer for event in make_episode() for answer in undisturbed.send_message("intentd/events/k", event)
    ]


def test_an_event_that_the_tracker_refuses_does_not_take_its_array_with_it():
    daemon = SimulatedDaemon()
    first, *rest = make_episode(start=1e6)
    daemon.send_message("intentd/events/k", [first, {"t": 0, "action": "soak", "args": ["rag"]}, *rest])
    assert len(daemon.get_payloads("intentd/rejected")) == 1
    assert daemon.get_states("intention") == ["started", "completed"]


def test_rejections_are_limited_and_the_next_one_counts_those_left_out():
    daemon = SimulatedDaemon()
    for _ in range(500):
        daemon.send_message("intentd/events/k", b"?")
    assert len(daemon.published) == BURST
    daemon.advance_time(1)
    [(_, rejection)] = daemon.send_message("intentd/events/k", b"?")
    assert rejection["suppressed"] == 500 - BURST


def test_an_unknown_action_gets_a_belief_and_is_logged_once():
    daemon = SimulatedDaemon()
    with capture_logs() as logs:
        for t, action in enumerate(["juggle", "juggle", "whistle", "juggle"]):
            daemon.send_message("intentd/events/k", {"t": t, "action": action})
    assert [entry["action"] for entry in logs] == ["juggle", "whistle"]
    assert [belief["cause"] for belief in daemon.get_payloads("intentd/belief/k")].count("event") == 4


def test_messagepack_carries_the_same_messages_under_any_prefix(assisting_daemon):
    daemon = SimulatedDaemon(encoding="msgpack", prefix="site/a")
    payload = msgspec.msgpack.encode(make_episode(STEPS_UNTIL_ASSIST))
    entry = JournalEntry(EntryKind.MESSAGE, "k", *daemon.now, "site/a/events/k", payload)
    packed = drop_superseded_state([item for batch in daemon.processor.apply_entry(entry) for item in batch])
    assert [(p.topic, msgspec.msgpack.decode(p.payload)) for p in sorted(packed, key=lambda p: p.qos)] == [
        (p.topic.replace("intentd", "site/a"), json.loads(p.payload)) for p in assisting_daemon.published
    ]


def test_a_simulator_that_pauses_is_not_left_behind_by_its_stream():
    daemon = SimulatedDaemon()
    text = (
        b"Human picks up the rag 1 at the table. Human moves to the sink. Human puts the rag 1 into the sink."
    )
    daemon.send_message("intentd/handmethat/k", text)
    assert daemon.get_states("assist") == ["start"]
    daemon.advance_time(3600)
    ended = daemon.get_payloads("intentd/intention/k")[-1]["t"]
    [*_, (topic, belief)] = daemon.send_message("intentd/handmethat/k", b"Human moves to the bed.")
    assert topic == "intentd/belief/k"
    assert belief["t"] >= ended


def test_telemetry_and_bare_values_give_the_same_beliefs():
    daemon = SimulatedDaemon("driving", values=(BareSource("van/+/speed", unit="m/s"),))
    for step in range(60):
        daemon.send_message("intentd/telemetry/a", {"speed": 5 + step / 5})
        daemon.send_message("van/b/speed", b"%r" % (5 + step / 5))
        daemon.advance_time(0.1)
    sampled, bare = ([b["intentions"] for b in daemon.get_payloads(f"intentd/belief/{car}")] for car in "ab")
    assert sampled == bare != []


def test_inactivity_from_a_car_that_reports_changes_means_a_steady_speed():
    daemon = SimulatedDaemon(presets=("teslamate",))
    with capture_logs() as logs:
        for speed in range(20, 60, 4):
            daemon.send_message("teslamate/cars/1/speed", b"%d" % speed)
            daemon.advance_time(1)
        daemon.advance_time(1e6)
    # This model knows no driving, so the log lists the regimes that reached it.
    assert [entry["action"] for entry in logs][-2:] == ["free_accelerate", "cruise"]
    assert daemon.processor.get_next_alarm() == math.inf
