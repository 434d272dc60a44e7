import json
import tomllib

import msgspec
import pytest

from adapters.captures.capture import CapturedMessage
from adapters.captures.lines import LinesWriter
from adapters.captures.mcap import ChannelLayout, McapWriter
from adapters.mapping import (
    MAX_DEVICE_VALUES,
    ActionSource,
    MappingFeed,
    check_sources,
    find_mapped_stream,
    list_topic_filters,
)
from agent.cli.events import open_recordings
from agent.cli.options import ReadArguments
from agent.daemon.core.clocks import Instant
from agent.daemon.core.router import InputRouter
from agent.daemon.settings import Settings, load_settings
from rules.errors import InputError, UserError
from rules.events import Action, format_ground_atom
from tests.agent.live import open_tap, start_daemon

TABLES = """
[[actions]]
topic = "zigbee2mqtt/+"
stream = "kitchen"
when = { contact = false }
action = "open"
args = ["{1}"]

[[actions]]
topic = "zigbee2mqtt/button"
stream = "kitchen"
action = "press {action}"
repeats = true

[[actions]]
topic = "frigate/events"
stream = "yard"
when = { type = ["new", "update"], "after.label" = "person" }
per = "{after.id}"
action = "enter"
args = ["{after.current_zones}"]
t = "{after.frame_time}"
p = "{after.score}"

[[actions]]
topic = "stat/+/POWER"
stream = "{1}"
action = "turn_{payload}"
"""


SOURCES = msgspec.convert(tomllib.loads(TABLES)["actions"], list[ActionSource])


@pytest.fixture
def feeds():
    return {}


def send_payload(feeds, topic, payload):
    payload = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    stream = find_mapped_stream(SOURCES, topic)
    return feeds.setdefault(stream, MappingFeed(stream, SOURCES)).feed(payload, 5.0, topic)


def collect_actions(feeds, topic, *payloads):
    return [
        [format_ground_atom(a.action, a.args) for a in send_payload(feeds, topic, payload)]
        for payload in payloads
    ]


def build_frigate_event(id, zones, type="update", label="person", score=0.8):
    return {
        "type": type,
        "after": {"id": id, "label": label, "current_zones": zones, "frame_time": 9, "score": score},
    }


def test_a_contact_sensor_acts_on_changes_and_not_on_its_reports(feeds):
    opened, closed = {"contact": False, "battery": 90}, {"contact": True}
    assert collect_actions(feeds, "zigbee2mqtt/fridge", opened, {"battery": 89}, opened, closed, opened) == [
        ["open(fridge)"],
        [],
        [],
        [],
        ["open(fridge)"],
    ]
    assert collect_actions(feeds, "zigbee2mqtt/oven", opened) == [["open(oven)"]]


def test_a_button_repeats_but_its_empty_reset_gives_no_action(feeds):
    presses = [{"action": "single"}, {"action": "single"}, {"action": ""}, {"action": None}, b""]
    assert collect_actions(feeds, "zigbee2mqtt/button", *presses) == [
        ["press_single"],
        ["press_single"],
        [],
        [],
        [],
    ]


def test_each_frigate_object_enters_each_zone_once(feeds):
    assert send_payload(feeds, "frigate/events", build_frigate_event("a", ["gate"])) == [
        Action("yard", 9, "enter", ("gate",), 0.8)
    ]
    updates = [
        build_frigate_event("b", ["gate"]),
        build_frigate_event("a", ["gate", "porch"], score=0.9),
        build_frigate_event("c", ["gate"], label="cat"),
    ]
    assert collect_actions(feeds, "frigate/events", *updates, build_frigate_event("a", ["shed"], "end")) == [
        ["enter(gate)"],
        ["enter(porch)"],
        [],
        [],
    ]


def test_plain_text_is_a_payload_and_the_topic_may_name_the_stream(feeds):
    assert send_payload(feeds, "stat/hob/POWER", b"ON") == [Action("hob", 5, "turn_on")]
    assert find_mapped_stream(SOURCES, "stat/hob/RESULT") is None


@pytest.mark.parametrize(
    "bad",
    [
        b'{"type": ',
        build_frigate_event("a", ["gate"], score=80),
        build_frigate_event("a", [{"x": 1}]),
        build_frigate_event("a", [*range(99)]),
    ],
)
def test_a_rejected_message_changes_nothing(feeds, bad):
    with pytest.raises(InputError):
        send_payload(feeds, "frigate/events", bad)
    assert collect_actions(feeds, "frigate/events", build_frigate_event("a", ["gate"])) == [["enter(gate)"]]


def test_only_the_latest_device_values_are_kept(feeds):
    collect_actions(
        feeds, "frigate/events", *(build_frigate_event(n, ["gate"]) for n in range(MAX_DEVICE_VALUES + 1))
    )
    assert collect_actions(
        feeds, "frigate/events", build_frigate_event(1, ["gate"]), build_frigate_event(0, ["gate"])
    ) == [[], ["enter(gate)"]]


def test_no_topic_is_subscribed_to_twice():
    assert list_topic_filters(SOURCES) == ["zigbee2mqtt/+", "frigate/events", "stat/+/POWER"]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"topic": "a/#/b"}, "# only as the last"),
        ({"counter": "count"}, "in braces"),
        ({"timezone": "Berlin"}, "such as Europe/Berlin"),
        ({"topic": "+/#", "stream": "other"}, "two streams"),
        ({"stream": "{camera}"}, "fixed name"),
        ({"args": ["{2}"]}, "too few"),
        ({"action": "{state"}, "unmatched"),
        ({"topic": "a/b", "stream": "other"}, "two streams"),
    ],
)
def test_an_invalid_table_is_rejected_before_any_message(table, cause):
    good = {"topic": "a/+", "stream": "s", "action": "x"}
    with pytest.raises(UserError, match=cause):
        check_sources(msgspec.convert([good, good | table], list[ActionSource]))


def test_the_daemon_routes_mapped_topics_and_remembers_them_over_a_restart(tmp_path):
    (tmp_path / "intentd.toml").write_text(TABLES)
    inputs, now = InputRouter(load_settings(tmp_path / "intentd.toml", {})), Instant(5.0, 5.0)
    topic, opened = "zigbee2mqtt/fridge", b'{"contact": false}'
    assert "zigbee2mqtt/+" in inputs.filters and inputs.get_stream(topic) == "kitchen"
    assert inputs.decode_payload(topic, opened, now) == [Action("kitchen", 5, "open", ("fridge",))]
    state = inputs.export_state()
    restored = InputRouter(load_settings(tmp_path / "intentd.toml", {}))
    restored.import_state(state)
    assert restored.decode_payload(topic, opened, now) == []
    restored.forget_stream("kitchen")
    assert restored.decode_payload(topic, opened, now)


async def test_a_sensors_message_reaches_the_tracker_through_a_broker(intentd, mosquitto, tmp_path):
    (tmp_path / "intentd.toml").write_text(TABLES)
    start_daemon(intentd, mosquitto, "--config", tmp_path / "intentd.toml", model="handmethat")
    async with open_tap(mosquitto) as tap:
        await tap.wait_for_status(b"online")
        await tap.send("zigbee2mqtt/fridge", {"contact": False})
        belief = await tap.wait_for_message("intentd/belief/kitchen")
    assert belief["fluents"]["opened(fridge)"] == 1


def build_feed(**table):
    source = msgspec.convert({"topic": "a/+", "stream": "s", "action": "press"} | table, ActionSource)
    return MappingFeed("s", [source])


def count_actions(feed, *payloads):
    return [len(feed.feed(json.dumps(payload).encode(), 5.0, "a/b")) for payload in payloads]


def test_an_object_on_the_edge_of_a_zone_enters_it_once(feeds):
    updates = [build_frigate_event("a", zones) for zones in (["gate"], [], ["gate"], ["porch"], ["gate"])]
    assert collect_actions(feeds, "frigate/events", *updates) == [
        ["enter(gate)"],
        [],
        [],
        ["enter(porch)"],
        [],
    ]


def test_a_scalar_state_under_per_may_return():
    feed = build_feed(action="{state}", per="{id}")
    assert count_actions(feed, *({"id": 1, "state": state} for state in ("on", "off", "on", "on"))) == [
        1,
        1,
        1,
        0,
    ]


def test_each_change_of_a_counter_is_an_action_also_after_a_restart_of_either_side():
    table = {"when": {"event": "S"}, "counter": "{count}"}
    feed, restored = build_feed(**table), build_feed(**table)
    presses = [{"event": "S" if count else "", "count": count} for count in (1, 1, 2, 2, 0, 1, 2)]
    assert count_actions(feed, *presses) == [1, 0, 1, 0, 0, 1, 1]
    restored.import_state(feed.export_state())
    assert count_actions(restored, presses[2], presses[0]) == [0, 1]


def test_a_multi_level_wildcard_takes_names_of_any_depth():
    sources = [ActionSource("z/#", "{1}", "open", ("{1}",)), ActionSource("z/+", "{1}", "ring")]
    check_sources(sources)
    assert list_topic_filters(sources) == ["z/#"]
    assert find_mapped_stream(sources, "z/hall/door") == "hall.door"
    assert MappingFeed("s", sources).feed(b"1", 5.0, "z/hall/door") == [
        Action("s", 5, "open", ("hall/door",))
    ]
    with pytest.raises(UserError, match="own topics"):
        Settings(prefix="z/intentd", actions=tuple(sources))


NOW = 1793493000.0  # 2026-11-01 00:30 UTC


@pytest.mark.parametrize(
    ("time", "table", "machine_zone", "expected"),
    [
        (1793493000250, {}, "UTC", NOW + 0.25),
        (1500, {"time_unit": "ms"}, "UTC", 1.5),
        ("2026-11-01T09:29:59", {"timezone": "Asia/Tokyo"}, "UTC", NOW - 1),
        ("2026-11-01T09:29:59", {}, "Asia/Tokyo", NOW - 1),
        ("2026-11-01T00:29:59", {}, "Asia/Tokyo", NOW - 1),
        ("2026-11-01T00:29:59Z", {"timezone": "Asia/Tokyo"}, "UTC", NOW - 1),
    ],
)
def test_times_take_their_unit_and_zone(set_machine_zone, time, table, machine_zone, expected):
    set_machine_zone(machine_zone)
    (action,) = build_feed(t="{t}", **table).feed(json.dumps({"t": time}).encode(), NOW, "a/b")
    assert action.t == expected


def test_a_local_time_in_an_unknown_zone_does_not_move_the_clock(set_machine_zone, caplog):
    set_machine_zone("UTC")
    (action,) = build_feed(t="{t}").feed(b'{"t": "2026-11-01T02:30:00"}', NOW, "a/b")
    assert action.t == NOW
    assert "+2.0 h" in caplog.text and "`timezone`" in caplog.text


async def test_a_retained_state_is_the_baseline_and_no_action(intentd, mosquitto, tmp_path):
    (tmp_path / "intentd.toml").write_text(TABLES)
    async with open_tap(mosquitto) as tap:
        await tap.client.publish("zigbee2mqtt/window", b'{"contact": false}', qos=1, retain=True)
        start_daemon(intentd, mosquitto, "--config", tmp_path / "intentd.toml", model="handmethat")
        await tap.wait_for_status(b"online")
        await tap.send("zigbee2mqtt/window", {"contact": False, "battery": 80})
        await tap.send("zigbee2mqtt/fridge", {"contact": False})
        belief = await tap.wait_for_message("intentd/belief/kitchen")
    assert [name for name in belief["fluents"] if name.startswith("opened")] == ["opened(fridge)"]


@pytest.mark.parametrize("name", ["capture.jsonl", "capture.mcap"])
def test_a_capture_takes_its_mappings_from_a_config_and_keeps_the_baseline(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        is_mcap = name.endswith(".mcap")
        writer = (
            McapWriter(file, {}, lambda _: ChannelLayout("any", {})) if is_mcap else LinesWriter(file, {})
        )
        for t, device in enumerate(["window", "window", "fridge"], 1):
            writer.write_message(CapturedMessage(f"zigbee2mqtt/{device}", b'{"contact":false}', t, t, t == 1))
        writer.finish_capture()
    (tmp_path / "intentd.toml").write_text(TABLES)
    ((_, events),) = open_recordings([str(tmp_path / name)], ReadArguments())
    with pytest.raises(UserError, match="--config FILE"):
        list(events)
    ((_, events),) = open_recordings([str(tmp_path / name)], ReadArguments(config=tmp_path / "intentd.toml"))
    assert list(events) == [Action("kitchen", 3, "open", ("fridge",))]
