"""MCAP with a JSON channel for each topic. It is written without chunks, so a crash loses no written message."""

import gzip
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import IO, Any, NamedTuple, cast

import lz4.frame
import msgspec
import zstandard
from mcap.exceptions import InvalidMagic
from mcap.records import Channel, Chunk, McapRecord, Message, Metadata
from mcap.stream_reader import StreamReader, breakup_chunk
from mcap.writer import MCAP0_MAGIC, Writer

from adapters.captures.capture import VERSION, Capture, CapturedMessage, TruncatedCaptureError, check_version
from adapters.payloads import MAX_PAYLOAD, decode_payload
from rules.errors import InputError, UserError

# A payload that is not a JSON object is wrapped in one, with the original message under these keys.
RAW_KEY, TOPIC_KEY, RETAINED_KEY = "_raw", "_topic", "_retained"
# A channel's id has 16 bits. All topics beyond that limit share the last channel.
MAX_CHANNELS = 0xFFFF
MAX_RECORD = 64 * MAX_PAYLOAD  # other tools may gather messages into chunks
MAX_CHUNK = 32 * MAX_PAYLOAD  # after decompression; writers default to 4 MiB or less

_HEADER_NAME = "intentd_recording"
_encode = msgspec.json.Encoder().encode


class ChannelLayout(NamedTuple):
    """A topic's schema. Messages with a `transform` are stored for plotting only, and cannot be restored."""

    name: str
    schema: dict[str, Any]
    transform: Callable[[Any], Any] | None = None


_OVERFLOW = ChannelLayout(
    "intentd.overflow", {"type": "object", "properties": {TOPIC_KEY: {"type": "string"}}}
)


class McapWriter:
    def __init__(
        self, file: IO[bytes], settings: dict[str, Any], get_layout: Callable[[str], ChannelLayout]
    ) -> None:
        self._writer = Writer(file, use_chunking=False, enable_data_crcs=True)
        self._writer.start()
        self._writer.add_metadata(
            _HEADER_NAME, {"version": str(VERSION), "settings": _encode(settings).decode()}
        )
        self._get_layout = get_layout
        self._schemas: dict[str, int] = {}
        self._channels: dict[str, tuple[int, ChannelLayout]] = {}

    def write_message(self, message: CapturedMessage) -> None:
        topic = message.topic
        if topic not in self._channels and len(self._channels) >= MAX_CHANNELS - 1:
            channel, _ = self._get_channel("#")  # no message has this topic
            data = _encode({TOPIC_KEY: topic, RAW_KEY: message.payload})
        else:
            channel, layout = self._get_channel(topic)
            data = _encode_as_object(message.payload, layout)
        if message.is_retained:
            data = _encode({TOPIC_KEY: topic, RAW_KEY: message.payload, RETAINED_KEY: True})
        log_time = round(message.steady * 1e9)  # Tools sort by it, so it must be monotonic.
        publish_time = round((message.received or 0.0) * 1e9)
        self._writer.add_message(channel, log_time=log_time, data=data, publish_time=publish_time)

    def finish_capture(self) -> None:
        self._writer.finish()  # type: ignore[no-untyped-call]

    def _get_channel(self, topic: str) -> tuple[int, ChannelLayout]:
        if topic not in self._channels:
            name, schema, _ = layout = _OVERFLOW if topic == "#" else self._get_layout(topic)
            if name not in self._schemas:
                self._schemas[name] = self._writer.register_schema(name, "jsonschema", _encode(schema))
            self._channels[topic] = self._writer.register_channel(topic, "json", self._schemas[name]), layout
        return self._channels[topic]


def _encode_as_object(payload: bytes, layout: ChannelLayout) -> bytes:
    try:
        value = decode_payload(payload)
        if isinstance(value, dict) and not {RAW_KEY, TOPIC_KEY, RETAINED_KEY} & value.keys():
            if layout.transform:
                return _encode(layout.transform(value))
            return payload if payload.startswith(b"{") else _encode(value | {RAW_KEY: payload})
        if type(value) in (int, float):
            return _encode({"value": value, RAW_KEY: payload})
    except InputError, TypeError, ValueError:  # MessagePack has values that JSON cannot represent
        pass
    text = payload.decode(errors="replace")
    return _encode({RAW_KEY: payload} if "\ufffd" in text else {"text": text, RAW_KEY: payload})


@contextmanager
def open_mcap(path: str, source: str) -> Iterator[Capture]:
    with ExitStack() as stack:
        try:
            opener = gzip.open if path.lower().endswith(".gz") else open
            file = sys.stdin.buffer if path == "-" else stack.enter_context(opener(path, "rb"))
        except OSError as error:
            raise UserError(f"{source}: cannot read it: {error.strerror}") from None
        yield read_mcap(cast(IO[bytes], file), source)


def read_mcap(file: IO[bytes], source: str) -> Capture:
    records = _read_records(file, source)
    head: list[McapRecord] = []
    for record in records:
        if isinstance(record, Metadata) and record.name == _HEADER_NAME:
            check_version(record.metadata.get("version"), source)
            try:
                settings = msgspec.json.decode(record.metadata.get("settings", ""), type=dict[str, Any])
            except msgspec.DecodeError, RecursionError:
                raise UserError(f"{source}: the recording's header is damaged") from None
            return Capture(source, settings, _read_messages(head, records, source))
        head.append(record)
        if isinstance(record, Message):
            break
    # A tool that rewrites the file may move the header to its end, so this is read like any other capture.
    return Capture(source, None, _read_messages(head, records, source))


def _read_messages(
    head: list[McapRecord], tail: Iterator[McapRecord], source: str
) -> Iterator[tuple[int, CapturedMessage]]:
    channels: dict[int, Channel] = {}
    message_number = 0
    for record in chain(head, tail):
        if isinstance(record, Channel):
            channels[record.id] = record
        elif isinstance(record, Message):
            message_number += 1
            try:
                channel = channels[record.channel_id]
                if channel.message_encoding != "json":
                    continue
                envelope = msgspec.json.decode(record.data, type=_Envelope)
            except KeyError, ValueError, msgspec.DecodeError, RecursionError:
                raise UserError(f"{source}: message {message_number} is damaged") from None
            topic = envelope.topic or channel.topic
            payload = record.data if envelope.raw is None else envelope.raw
            received, steady = record.publish_time / 1e9, record.log_time / 1e9
            yield message_number, CapturedMessage(topic, payload, received, steady, envelope.is_retained)


class _Envelope(
    msgspec.Struct, rename={"raw": RAW_KEY, "topic": TOPIC_KEY, "is_retained": RETAINED_KEY}, gc=False
):
    raw: bytes | None = None
    topic: str | None = None
    is_retained: bool = False


class _ExactReader:
    """Raises EOFError on a short read, which the MCAP library would accept as a truncated message."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.offset = 0

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MAX_RECORD:
            raise ValueError(f"a field of {size:,} bytes")
        data = self._file.read(size)
        if len(data) < size:
            raise EOFError
        self.offset += size
        return data


def _decompress_chunk(chunk: Chunk, source: str) -> Chunk:
    """Decompress up to MAX_CHUNK bytes. The MCAP library has no limit, and a declared size may be false."""
    if chunk.compression == "zstd":
        chunk.data = zstandard.ZstdDecompressor().stream_reader(chunk.data).read(MAX_CHUNK + 1)
    elif chunk.compression == "lz4":
        chunk.data = lz4.frame.LZ4FrameDecompressor().decompress(chunk.data, MAX_CHUNK + 1)
    if chunk.compression and len(chunk.data) > MAX_CHUNK:
        raise UserError(
            f"{source}: a chunk expands to over {MAX_CHUNK:,} bytes; write the file with a smaller chunk size"
        )
    chunk.compression = ""
    return chunk


def _read_records(file: IO[bytes], source: str) -> Iterator[McapRecord]:
    reader = _ExactReader(file)
    try:
        for record in StreamReader(
            cast(IO[bytes], reader), emit_chunks=True, validate_crcs=True, record_size_limit=MAX_RECORD
        ).records:
            if isinstance(record, Chunk):
                yield from breakup_chunk(_decompress_chunk(record, source), validate_crc=True)
            else:
                yield record
    except UserError:
        raise
    except EOFError, InvalidMagic:
        if reader.offset <= len(MCAP0_MAGIC):
            raise UserError(f"{source}: not an MCAP file; check whatever wrote it") from None
        raise TruncatedCaptureError(f"{source}: the recording was not closed") from None
    except Exception as error:  # each decompressor has errors of its own
        raise UserError(f"{source}: damaged before byte {reader.offset:,}: {error!r}") from None
