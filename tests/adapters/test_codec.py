import json
from contextlib import suppress
from datetime import UTC, datetime

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.codec import (
    check_stream,
    decode_events,
    decode_feedback,
    decode_payload,
    decode_record,
    encode_event,
    parse_time,
)
from adapters.payloads import MAX_DEPTH, MAX_PAYLOAD
from rules.errors import InputError
from rules.events import Action, ActionAlternative, End, Fact, Feedback, Heartbeat, Label, Signals

NOW = 100.0
NAN, INF = float("nan"), float("inf")
seeded_settings = settings(derandomize=True, max_examples=200, deadline=None, database=None)


def encode_json(value):
    return json.dumps(value).encode()


@pytest.fixture(params=[encode_json, msgspec.msgpack.encode], ids=["json", "messagepack"])
def decode_value(request):
    return lambda value: decode_events(request.param(value), "s", NOW)


def build_nested_list(depth):
    return json.loads("[" * depth + "]" * depth)


ACCEPTED = [
    ({"action": "put"}, Action("s", NOW, "put")),
    (
        {"stream": "s", "t": 12, "action": "Pick Up", "args": ["Rag#2", 3, 4.0, 0.5], "p": 0.9, "id": 47},
        Action("s", 12.0, "pick_up", ("Rag#2", "3", "4", "0.5"), 0.9, id="47"),
    ),
    ({"action": "a", "t": 1, "until": 3, "by": "robot"}, Action("s", 1.0, "a", until=3.0, by="robot")),
    ({"action": "a", "until": 99}, Action("s", 99.0, "a", until=99.0)),
    ({"action": "a", "t": "1970-01-01T00:00:02.5Z"}, Action("s", 2.5, "a")),
    ({"action": "a", "t": None, "args": None, "p": None, "end": False}, Action("s", NOW, "a")),
    ({"action": "öffnen", "args": ["a\u200cb"]}, Action("s", NOW, "öffnen", ("a\u200cb",))),
    (
        {"action": "a", "p": 0.5, "alternatives": [{"action": "PutDown", "args": [1], "p": 0.25}]},
        Action("s", NOW, "a", p=0.5, alternatives=(ActionAlternative("put_down", ("1",), 0.25),)),
    ),
    ({"fluent": "inside", "args": ["a", "b"], "holds": False}, Fact("s", NOW, "inside", False, ("a", "b"))),
    ({"fluent": "Is-On", "p": 0.5, "id": "x"}, Fact("s", NOW, "is_on", True, p=0.5, id="x")),
    (
        {"signals": {"LeadSpeed": 3, "brake": True, "gap": None}},
        Signals("s", NOW, {"lead_speed": 3.0, "brake": 1.0, "gap": None}),
    ),
    ({"alive": True}, Heartbeat("s", NOW, True)),
    ({"end": True, "id": "e"}, End("s", NOW, True, "e")),
    ({"t": 1, "until": 5, "intention": "make tea", "args": ["x"]}, Label("s", 1.0, 5.0, "make_tea", ("x",))),
    ({"id": "k", "result": "declined"}, Feedback("s", NOW, "k", "declined")),
]


@pytest.mark.parametrize(("message", "event"), ACCEPTED)
def test_each_form_decodes_with_or_without_extra_keys_and_round_trips(decode_value, message, event):
    assert decode_value(message) == [event]
    assert decode_value({**message, "camera": {"box": [1, 2]}}) == [event]
    assert decode_events(encode_event(event), "s", 0.0) == [event]


def test_an_array_keeps_its_order(decode_value):
    assert decode_value([message for message, _ in ACCEPTED]) == [event for _, event in ACCEPTED]
    assert decode_value([]) == []


REJECTED = [
    ({}, "needs `action`"),
    ({"alive": False}, "a true `alive`"),
    ({"action": "a", "fluent": "b"}, "`action` and `fluent` are different"),
    ({"fluent": "b", "end": True}, "`fluent` and `end` are different"),
    ({"action": 3}, "at `action`"),
    ({"action": " "}, "`action` is empty"),
    ({"action": "a\nb"}, "control character"),
    ({"action": "a" * 129}, "limit is 128"),
    ({"action": "a", "args": [""]}, "argument is empty"),
    ({"action": "a", "args": ["\x1b[2J"]}, "control character"),
    ({"action": "a", "args": [True]}, r"args\[0\]"),
    ({"action": "a", "args": "rag"}, "Expected `array"),
    ({"action": "a", "args": [NAN]}, "finite"),
    ({"action": "a", "args": list("abcde")}, "limit is 4"),
    ({"action": "a", "id": ""}, "`id` is empty"),
    ({"action": "a", "by": "\0"}, "control character"),
    ({"action": "a", "p": 1.01}, "between 0 and 1"),
    ({"action": "a", "p": -0.1}, "between 0 and 1"),
    ({"action": "a", "p": NAN}, "finite|between 0 and 1"),
    ({"action": "a", "t": INF}, "finite"),
    ({"action": "a", "t": "nan"}, "finite"),
    ({"action": "a", "t": 1_700_000_000_000}, "milliseconds"),
    ({"action": "a", "t": True}, "not a time"),
    ({"action": "a", "t": "yesterday"}, "ISO 8601"),
    ({"action": "a", "t": 5, "until": 4}, "before `t`"),
    ({"action": "a", "stream": "other"}, "its topic names 's'"),
    ({"action": "a", "p": 0.7, "alternatives": [{"action": "b", "p": 0.4}]}, "sum to 1.1"),
    ({"action": "a", "p": 0.1, "alternatives": [{"action": "b", "p": -0.4}]}, "between 0 and 1"),
    ({"action": "a", "p": 0.1, "alternatives": [{"action": "b", "p": 0.1}] * 8}, "limit is 7"),
    ({"action": "a", "extra": build_nested_list(MAX_DEPTH)}, "nested"),
    ({"action": "a", "extra": "x" * MAX_PAYLOAD}, "the limit is 1,048,576"),
    ({"fluent": "f", "holds": "false"}, "at `holds`"),
    ({"signals": {"gap": 1e300}}, "gap cannot be"),
    ({"signals": {"gap": NAN}}, "finite|gap cannot be"),
    ({"signals": {"a b": 1, "a_b": 2}}, "one name"),
    ({"signals": {f"s{n}": n for n in range(65)}}, "limit is 64"),
    ({"intention": "tea", "t": 1}, "needs `until`"),
    ({"result": "done"}, "needs the `id`"),
    ({"id": "k", "result": "ok"}, "done, failed, declined"),
    ([{"action": "a"}, {"action": "b", "p": 2}, {"action": "c"}], "event 2 of 3: p must"),
    ([{"action": "a"}, 7], "event 2 of 2: Expected `object`"),
]


@pytest.mark.parametrize(("message", "reason"), REJECTED)
def test_an_invalid_message_is_rejected_with_its_reason(decode_value, message, reason):
    with pytest.raises(InputError, match=reason):
        decode_value(message)


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (b"", "empty"),
        (b"put rag", "not valid JSON"),
        (b'{"action": "\xff"}', "not valid JSON"),
        (b'{"action": "a", "t": 1e999}', "not valid JSON"),
        (b'{"action": "a", "t": ' + b"9" * 400 + b"}", "not a time"),
        (b"\x81\xa6action", "not valid MessagePack"),
        (b"\xdd\x7f\xff\xff\xff", "not valid MessagePack"),
        (b"[" * 100_000, "nested"),
        (b"\x91" * 100_000, "nested"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_malformed_bytes_are_rejected(payload, reason):
    with pytest.raises(InputError, match=reason):
        decode_events(payload, "s", NOW)


def test_nesting_up_to_the_limit_and_a_byte_order_mark_are_accepted():
    assert decode_payload(b"\xef\xbb\xbf" + encode_json(build_nested_list(MAX_DEPTH))) == build_nested_list(
        MAX_DEPTH
    )


def test_rounded_probabilities_sum_to_at_most_one(decode_value):
    [event] = decode_value({"action": "a", "p": 0.334, "alternatives": [{"action": "b", "p": 0.667}]})
    assert event.p + event.alternatives[0].p == pytest.approx(1.0, abs=1e-12)


@pytest.mark.parametrize("name", ["", " a", "a/b", "a+", "#", "a\0", "a\uffff", "\ud800", "a" * 129])
def test_a_stream_name_must_be_one_topic_level(name):
    with pytest.raises(InputError, match="stream name"):
        check_stream(name)


@pytest.mark.parametrize(
    "value",
    [60, 60.0, "60", "1970-01-01 00:01:00", "1970-01-01T02:01+02:00", datetime(1970, 1, 1, 0, 1, tzinfo=UTC)],
)
def test_time_formats_parse_to_seconds(value):
    assert parse_time(value) == 60.0


def test_a_recorded_event_names_any_stream_but_needs_its_time():
    assert decode_record(b'{"stream": 7, "t": 1, "action": "a"}', "file") == [Action("7", 1.0, "a")]
    assert decode_record(b'{"t": 1, "action": "a"}', "file") == [Action("file", 1.0, "a")]
    with pytest.raises(InputError, match="add `t`"):
        decode_record(b'{"action": "a"}', "file")


def test_the_feedback_topic_takes_only_feedback():
    assert decode_feedback(b'{"id": "k", "result": "done"}', "s", NOW) == Feedback("s", NOW, "k", "done")
    for payload in (b'{"action": "a"}', b'{"id": "k"}', b"[]"):
        with pytest.raises(InputError, match="feedback is one object"):
            decode_feedback(payload, "s", NOW)


scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats() | st.text(max_size=5)
values = scalars | st.lists(scalars, max_size=3) | st.dictionaries(st.text(max_size=3), scalars, max_size=2)
keys = st.sampled_from(sorted({key for message, _ in ACCEPTED for key in message}))


@seeded_settings
@given(st.sampled_from(ACCEPTED), keys, values)
def test_any_value_in_any_field_is_rejected_or_round_trips(accepted, key, value):
    try:
        [event] = decode_events(msgspec.msgpack.encode({**accepted[0], key: value}), "s", NOW)
    except InputError as error:
        assert str(error).isprintable()
    else:
        assert decode_events(encode_event(event), "s", 0.0) == [event]


@seeded_settings
@given(st.sampled_from(ACCEPTED), st.booleans(), st.integers(0, 60), st.binary(max_size=4))
def test_corrupt_bytes_raise_only_input_error(accepted, is_packed, offset, replacement):
    payload = (msgspec.msgpack.encode if is_packed else encode_json)(accepted[0])
    with suppress(InputError):
        events = decode_events(payload[:offset] + replacement + payload[offset + 1 :], "s", NOW)
        assert all(event.stream == "s" for event in events)
