"""Video annotations in ActivityNet's JSON format, which copies of MultiTHUMOS and THUMOS also use."""

import re
from collections.abc import Iterable, Iterator, Mapping

import msgspec

from adapters.values import check_name, check_stream, parse_time
from rules.errors import InputError, UserError
from rules.events import Action, normalize_name

MAX_BYTES = 1 << 27

_DOCUMENT_START = re.compile(r'\s*\{\s*(?:"version"\s*:\s*"[^"]*"\s*,\s*)?"database"\s*:\s*\{')


class _Segment(msgspec.Struct, gc=False):
    label: str
    segment: tuple[float, float]


class _Video(msgspec.Struct):
    annotations: list[_Segment] = []


class _SegmentsDocument(msgspec.Struct):
    database: dict[str, _Video]


def is_segments_start(start: str) -> bool:
    return bool(_DOCUMENT_START.match(start))


def read_segments(lines: Iterable[str], source: str, requested: Mapping[str, str]) -> Iterator[Action]:
    """Yield an action at each segment's start, one stream a video. `requested` selects and renames classes."""
    text = bytearray()
    for line in lines:
        text += line.encode()
        if len(text) > MAX_BYTES:
            raise UserError(f"{source}: it is over the limit of {MAX_BYTES:,} bytes; split it")
    try:
        videos = msgspec.json.decode(text, type=_SegmentsDocument, strict=False).database
        classes = {normalize_name(item.label) for video in videos.values() for item in video.annotations}
        names = {normalize_name(label): name for name, label in requested.items()} or {c: c for c in classes}
        if missing := names.keys() - classes:
            raise InputError(f"no segment has the class {min(missing)}; `intentd convert` lists the classes")
        for stream, video in videos.items():
            for item in sorted(video.annotations, key=lambda item: item.segment[0]):
                if action := names.get(normalize_name(item.label)):
                    t = parse_time(item.segment[0])
                    yield Action(check_stream(stream), t, check_name(action, "a label"))
    except (msgspec.DecodeError, RecursionError, InputError) as error:
        raise UserError(f"{source}: {error}") from None
