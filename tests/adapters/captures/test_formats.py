"""Capture files round-trip any payload, and survive truncation at any byte."""

import io
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcap.reader import make_reader
from mcap.writer import Writer

from adapters.captures import mcap
from adapters.captures.capture import CapturedMessage, TruncatedCaptureError
from adapters.captures.lines import LinesWriter, read_capture
from adapters.captures.mcap import ChannelLayout, McapWriter, read_mcap
from adapters.files import open_lines
from adapters.payloads import MAX_PAYLOAD
from rules.errors import UserError

SETTINGS = {"prefix": "site/intentd"}
EDGE_CASE_PAYLOADS = [
    *(
        b"",
        b"null",
        b"42",
        b" 42",
        b'"text"',
        b'{"action": "\xc3\xa9"}',
        b'{\r\n"a": 1}',
        b'{"a": 1}\n',
        b"[{}]",
    ),
    *(
        b'{"_raw": "AA=="}',
        b'{"\\u005ftopic": "x"}',
        b'\xef\xbb\xbf{"a": 1}',
        b'{"a": NaN}',
        b'{"a": "\xff"}',
    ),
    *(b"\x81\xa1a\x00", b"\x81\x90\x01", b"\x81\xc0\xd4\x05\x00", b"two\nlines", b"[" * 5000),
]


def encode_capture(kind, messages, closed=True):
    file = io.BytesIO()
    layout = ChannelLayout("any", {"type": "object", "properties": {}})
    writer = McapWriter(file, SETTINGS, lambda _: layout) if kind == "mcap" else LinesWriter(file, SETTINGS)
    for message in messages:
        writer.write_message(message)
    if closed:
        writer.finish_capture()
    return file.getvalue()


def open_capture(kind, data):
    if kind == "mcap":
        return read_mcap(io.BytesIO(data), "file")
    return read_capture(io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig"), "file")


def read_messages(kind, data):
    return [message for _, message in open_capture(kind, data).messages]


def build_messages(payloads):
    return [
        CapturedMessage(f"a/topic {n % 3}", payload, 100.5 - n, 7.25 + n)
        for n, payload in enumerate(payloads)
    ]


for_each_format = pytest.mark.parametrize("kind", ["mcap", "jsonl"])


@for_each_format
@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.binary() | st.text().map(str.encode), max_size=5))
def test_every_payload_round_trips(kind, payloads):
    messages = build_messages(EDGE_CASE_PAYLOADS + payloads)
    data = encode_capture(kind, messages)
    assert (open_capture(kind, data).settings, read_messages(kind, data)) == (SETTINGS, messages)


def test_a_maximum_size_payload_round_trips(tmp_path):
    messages = build_messages([b"\x01" * MAX_PAYLOAD, b"{}"])
    (tmp_path / "big.jsonl").write_bytes(encode_capture("jsonl", messages))
    with open_lines(str(tmp_path / "big.jsonl"), "big") as lines:
        assert list(read_capture(lines, "big").messages) == [(2, messages[0]), (3, messages[1])]


@for_each_format
def test_a_truncated_file_gives_exactly_its_complete_messages(kind):
    messages = build_messages([b'{"action": "\xc3\xa9"}', b"425", b"\x81\xa1a\x00"])
    ends = [len(encode_capture(kind, messages[:count], closed=False)) for count in range(4)]
    data = encode_capture(kind, messages)
    for size in range(ends[0], len(data)):
        received = []
        try:
            for _, message in open_capture(kind, data[:size]).messages:
                received.append(message)
        except TruncatedCaptureError:
            pass
        optional_size = 1 if kind == "jsonl" else 0  # a line is complete without its \n
        complete_count = sum(end - optional_size <= size for end in ends[1:])
        assert received == messages[:complete_count]


def test_a_bit_flip_in_a_closed_mcap_file_is_detected():
    messages, rng = build_messages(EDGE_CASE_PAYLOADS[:6]), random.Random(0)
    data = encode_capture("mcap", messages)
    for offset in rng.sample(range(len(encode_capture("mcap", messages, closed=False))), 200):
        with pytest.raises(UserError):
            read_messages(
                "mcap", data[:offset] + bytes([data[offset] ^ 1 << rng.randrange(8)]) + data[offset + 1 :]
            )


@for_each_format
def test_a_later_version_is_rejected(kind):
    data = (
        encode_capture(kind, [])
        .replace(b'g":1', b'g":2')
        .replace(b"version\x01\0\0\x001", b"version\x01\0\0\x002")
    )
    with pytest.raises(UserError, match="version 2; upgrade"):
        read_messages(kind, data)


def test_version_1_stays_readable():
    lines = (
        b'{"intentd_recording":1,"settings":{"prefix":"intentd"}}\n'
        b'{"received":5.0,"steady":6.0,"topic":"a/b","payload":{"t": 1}}\n'
        b'{"received":5.0,"steady":7.0,"topic":"a/b","text":"x\\ny"}\n'
        b'{"received":5.0,"steady":8.0,"topic":"a/b","base64":"gQ=="}\n'
    )
    expected = [
        CapturedMessage("a/b", b'{"t": 1}', 5, 6),
        CapturedMessage("a/b", b"x\ny", 5, 7),
        CapturedMessage("a/b", b"\x81", 5, 8),
    ]
    assert read_messages("jsonl", lines) == expected
    assert read_messages("jsonl", lines + lines) == 2 * expected
    with pytest.raises(UserError, match="file:5: a recording with other settings"):
        read_messages("jsonl", lines + lines.replace(b'"intentd"', b'"other"'))


def test_mcap_messages_are_json_objects_and_may_be_recompressed():
    messages = build_messages(EDGE_CASE_PAYLOADS)
    library_reader, file = make_reader(io.BytesIO(encode_capture("mcap", messages))), io.BytesIO()
    writer = Writer(file)
    writer.start()
    for schema, channel, message in library_reader.iter_messages():
        assert (schema.encoding, channel.message_encoding) == ("jsonschema", "json")
        assert isinstance(json.loads(message.data), dict)
        channel_id = writer.register_channel(channel.topic, "json", 0)
        writer.add_message(channel_id, message.log_time, message.data, message.publish_time)
    writer.finish()
    assert read_messages("mcap", file.getvalue()) == messages


def test_topics_beyond_the_channel_limit_are_kept(monkeypatch):
    monkeypatch.setattr(mcap, "MAX_CHANNELS", 2)
    messages = build_messages(EDGE_CASE_PAYLOADS)
    data = encode_capture("mcap", messages)
    assert len(make_reader(io.BytesIO(data)).get_summary().channels) == 2
    assert read_messages("mcap", data) == messages


def test_the_local_time_of_mosquitto_sub_is_read_with_its_offset():
    line = b'{"tst":"1970-01-01T05:30:02.5Z+0530","topic":"a/b","retain":0,"payloadlen":2,"payload":"\xc3\xa9"}\n'
    assert read_messages("text", line) == [CapturedMessage("a/b", "é".encode(), 2.5, 2.5)]
    with pytest.raises(UserError, match="file:1: -F %j kept 2 of the payload's 9 bytes"):
        read_messages("text", line.replace(b'len":2', b'len":9'))


@pytest.mark.parametrize(
    ("rest", "topic", "payload"),
    [
        ("a/b c 7b7d", "a/b c", b"{}"),
        ("a/b 7b7d  ", "a/b", b"{}"),
        ("a/b c ", "a/b c", b""),
        ("a/b", "a/b", b""),
    ],
)
def test_a_hex_capture_may_contain_spaces(rest, topic, payload):
    assert read_messages("text", f"1.000000000 {rest}\n".encode()) == [CapturedMessage(topic, payload, 1, 1)]


def test_a_header_is_detected_in_any_key_order():
    assert open_capture("jsonl", b'{"settings": {"prefix": "a"}, "intentd_recording": 1}').settings == {
        "prefix": "a"
    }
