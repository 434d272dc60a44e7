"""Seeded mutation fuzzing of every parser of user input.

    python bench/fuzz.py [TARGET...] [--seconds 60] [--seed 0] [--keep DIRECTORY]

A reader may reject its input with a UserError. Any other exception is a failure, as is an event that does not
round-trip through the codec, a rejected message that changes a feed, or an input that exceeds INPUT_TIMEOUT.
"""

import argparse
import io
import json
import logging
import re
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import redirect_stderr, suppress
from datetime import datetime
from functools import cache, lru_cache, partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from zipfile import ZipFile

import msgspec
import openpyxl

import rules
from adapters.captures.capture import CapturedMessage
from adapters.captures.lines import LinesWriter
from adapters.captures.mcap import ChannelLayout, McapWriter
from adapters.codec import decode_events, decode_feedback, decode_record, encode_event
from adapters.handmethat.live import HandMeThatFeed
from adapters.mapping import ActionSource, MappingFeed
from adapters.recordings import ReadOptions, read_events
from adapters.telemetry.live import TelemetryFeed
from adapters.telemetry.sources import PRESETS
from adapters.tracks.live import TracksFeed
from agent.cli.captures import decode_capture
from rules.compiler.program import compile_model
from rules.describe import describe_model
from rules.errors import InputError, UserError
from rules.events import Event
from rules.load import parse_model
from rules.syntax.parser import get_keywords
from rules.syntax.printer import format_rule_file

INPUT_TIMEOUT = 5.0  # seconds of CPU
MAX_INPUT = 1 << 17
MAX_CORPUS = 300
MESSAGE_SEPARATOR = b"\n\n"  # between the messages of a feed

_TOKEN = re.compile(rb'"[^"\n]{0,40}"|-?\d+(?:\.\d+)?(?:e-?\d+)?|\w+|.', re.DOTALL)
EDGE_CASE_TOKENS = [
    *b"0 -0 -1 0.5 1e-320 1e-9 1e9 9e10 -9e10 1e308 1e999 NaN inf null true false [] {} [[]] _ X 0s 1e9h".split(),
    *(
        b'""',
        b'" "',
        b'"\\ud800"',
        b'"\\u0000"',
        b'"a/b"',
        b'"#"',
        b'"0001-01-01T00:00:00+23:59"',
        b"9" * 5000,
    ),
    *(
        b"\0",
        b"\xff",
        b"\xef\xbb\xbf",
        b"\r",
        b"\n",
        b"\t",
        b" ",
        b",",
        b";",
        b'"',
        b"'",
        b"(",
        b"?",
        b"x" * 200,
    ),
    *(letter.encode() for letter in "é²٣İß\u2028"),
]


class Target(NamedTuple):
    read: Callable[[bytes], bool]  # whether it was accepted; it may also raise UserError
    seeds: list[bytes]
    words: list[bytes] = EDGE_CASE_TOKENS


class FuzzResult(NamedTuple):
    input_count: int
    accepted_count: int
    failures: dict[str, bytes]  # the shortest input of each kind


@lru_cache(maxsize=4096)
def _classify_token(token: bytes) -> str:
    """Return the token's class. A replacement of the same class passes the parser and reaches validation."""
    if token.lstrip(b"-")[:1].isdigit():
        return "number"
    return "word" if token[:1].isalpha() else "text" if token[:1] == token[1:][-1:] == b'"' else ""


def mutate_input(data: bytes, other: bytes, words: list[bytes], rng: Random) -> bytes:
    tokens = _TOKEN.findall(data) or [b""]
    for _ in range(rng.choice((1, 1, 1, 2, 3))):
        value_indices = [
            n for n, token in enumerate(tokens) if _classify_token(token) and tokens[n + 1 : n + 2] != [b":"]
        ]
        index = (
            rng.choice(value_indices) if value_indices and rng.random() < 0.7 else rng.randrange(len(tokens))
        )
        span = slice(index, index + rng.choice((1, 2, 5, 20)))
        match rng.choices(range(8), (3, 12, 2, 2, 3, 1, 0.3, 0.3))[0]:
            case 0:
                tokens[index] = rng.choice(rng.choice((EDGE_CASE_TOKENS, words)))
            case 1:
                candidates = rng.choice((tokens, EDGE_CASE_TOKENS + words))
                tokens[index] = rng.choice(
                    [item for item in candidates if _classify_token(item) == _classify_token(tokens[index])]
                    or candidates
                )
            case 2:
                tokens[span] = [b""]
            case 3:
                tokens.insert(index, rng.choice(words) + b" ")
            case 4:
                line = rng.choice(other.splitlines(keepends=True) or [b""])
                tokens.insert(next((n + 1 for n in range(index, len(tokens)) if tokens[n] == b"\n"), 0), line)
            case 5:
                tokens[index] = tokens[index][:-1] + rng.randbytes(1)
            case 6:  # a long repetition, which exposes superlinear cost
                tokens[span] = [b"".join(tokens[span])[:400] * rng.choice((3, 100, 20_000))]
            case 7:
                del tokens[index + 1 :]
    return b"".join(tokens)[:MAX_INPUT]


def fuzz_target(target: Target, seed: int, should_continue: Callable[[int], bool]) -> FuzzResult:
    """Mutate inputs while `should_continue(input_count)`. Accepted inputs join the corpus."""
    rng, corpus = Random(seed), list(target.seeds)
    failures: dict[str, bytes] = {}
    input_count = accepted_count = 0
    while should_continue(input_count):
        input_count += 1
        data = mutate_input(
            rng.choice(rng.choice((target.seeds, corpus))), rng.choice(corpus), target.words, rng
        )
        try:
            if target.read(data):
                accepted_count += 1
                if len(data) < 20_000:
                    corpus.append(data)
                    del corpus[:-MAX_CORPUS]
        except UserError:
            pass
        except (Exception, _InputTimeout) as error:
            frames = traceback.extract_tb(error.__traceback__)
            project_frame = [
                f for f in frames if "site-packages" not in f.filename and f.name != "_raise_timeout"
            ][-1]
            kind = f"{type(error).__name__} at {project_frame.filename}:{project_frame.lineno}"
            failures[kind] = min(data, failures.get(kind, data), key=len)
    return FuzzResult(input_count, accepted_count, failures)


def _read_rules(data: bytes) -> bool:
    model = parse_model(data.decode(errors="replace"))
    describe_model(model)
    compile_model(model)
    try:
        assert parse_model(format_rule_file(model.statements)).statements == model.statements
    except UserError as error:
        raise AssertionError("the printed model is rejected") from error
    return True


def _check_round_trip(events: Iterable[Event]) -> list[Event]:
    events = list(events)
    for event in events:
        try:
            (decoded,) = decode_record(encode_event(event), "other")
        except InputError as error:
            raise AssertionError(f"the codec rejects {event}") from error
        assert (type(decoded), decoded.stream, decoded.t) == (type(event), event.stream, event.t)
    return events


def _read_message(data: bytes) -> bool:
    with suppress(InputError):
        _check_round_trip([decode_feedback(data, "a", 5.0)])
    return bool(_check_round_trip(decode_events(data, "a", 5.0)))


def _convert_to_messagepack(data: bytes) -> bytes:
    with suppress(ValueError, RecursionError, OverflowError):
        if isinstance(value := json.loads(data), dict | list):
            return msgspec.msgpack.encode(value)  # it can carry NaN, unlike JSON
    return data


def _read_feed(
    create_feed: Callable[[], Any], send: Callable[[Any, bytes, float], list[Event]], data: bytes
) -> bool:
    """Check that a feed gives the same events as one that never receives the rejected messages."""
    feed, reference_feed, rejected_count = create_feed(), create_feed(), 0
    for number, payload in enumerate(data.split(MESSAGE_SEPARATOR)[:200]):
        payload = _convert_to_messagepack(payload) if len(data) % 2 else payload
        now = 0.5 * number
        try:
            events = send(feed, payload, now)
        except InputError:
            rejected_count += 1
        else:
            assert _check_round_trip(events) == send(reference_feed, payload, now)
    for _ in range(1000):
        if not hasattr(feed, "deadline") or (deadline := feed.deadline()) is None:
            return not rejected_count
        _check_round_trip(feed.advance(deadline))
    raise AssertionError("its deadlines never end")


def _send_message(feed: Any, payload: bytes, now: float) -> Any:
    return feed.feed(payload, now)


def _send_value(feed: TelemetryFeed, payload: bytes, now: float) -> list[Event]:
    return feed.feed_value(PRESETS["wican" if b"{" in payload else "teslamate"][0], payload, now)


def _read_file(name: str, format: str | None, data: bytes, columns: dict[str, str] | None = None) -> bool:
    with TemporaryDirectory() as directory, redirect_stderr(io.StringIO()):
        (path := Path(directory, name)).write_bytes(data)
        timezone = ("UTC", "Europe/Berlin", None)[len(data) % 3]
        options = ReadOptions(columns=columns or {}, route=decode_capture, timezone=timezone)
        return bool(_check_round_trip(read_events(str(path), format if len(data) % 2 else None, options)))


def _send_device_message(feed: MappingFeed, payload: bytes, now: float) -> Any:
    return feed.feed(payload, now, "home/hall/door")


@cache
def _build_workbook() -> dict[str, bytes]:
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    for row in (
        ("time", "action", "p"),
        (datetime(2026, 1, 1, 10), "open", 0.5),
        (datetime(2026, 1, 1, 11), "shut"),
    ):
        workbook.worksheets[0].append(row)
    workbook.save(file)
    with ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def _read_workbook(sheet: bytes) -> bool:
    """Only the sheet is mutated, since a damaged archive would fail its checksum."""
    with ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in (_build_workbook() | {SHEET_PATH: sheet}).items():
            archive.writestr(name, data)
    return _read_file("a.xlsx", None, file.getvalue())


def _encode_json(*values: object) -> list[bytes]:
    return [json.dumps(value).encode() for value in values]


def _build_table(header: str, rows: Iterable[Iterable[object]], separator: str = ",") -> bytes:
    return (header + "".join(separator.join(map(str, row)) + "\n" for row in rows)).encode()


def _build_capture(create_writer: Callable[[io.BytesIO], Any], messages: list[tuple[str, bytes]]) -> bytes:
    write = create_writer(file := io.BytesIO()).write_message
    for number, (topic, payload) in enumerate(messages):
        write(CapturedMessage(topic, payload, 100.0 + number, 100.0 + number))
    return file.getvalue()


def _generate_rule_seeds() -> Iterator[bytes]:
    packs = Path(rules.__file__).with_name("packs")
    texts = [path.read_text() for path in sorted(packs.glob("*.rules"))]
    for page in sorted(Path(__file__).parent.parent.glob("docs/**/*.md")):
        texts += re.findall(r"```prolog\n(.*?)```", page.read_text(), re.DOTALL)
    for text in texts:
        with suppress(UserError):  # some examples are fragments
            yield format_rule_file(parse_model(text).statements).encode()


EVENTS = _encode_json(
    {"t": 1.5, "until": 2, "action": "put", "args": ["rag#2", 7], "p": 0.6, "id": "e1", "by": "robot"},
    {"t": "2026-01-01T10:00:00Z", "action": "Pick Up", "p": 0.5, "alternatives": [{"action": "b", "p": 0.5}]},
    [{"t": 3, "fluent": "inside", "args": ["a", "b"], "holds": False}, {"t": 4, "alive": True}],
    {"t": 5, "signals": {"speed": 1.5, "gap": None}, "stream": "a"},
    {"t": 6, "until": 9, "intention": "make_tea"},
    {"t": 7, "id": "x", "result": "done"},
    {"t": 8, "end": True},
)
_MOVE = {"name": "human-move", "arguments": ["h", "floor", "sink"]}
HOUSEHOLD_TEXT = [
    b"Human moves to the sink. Human picks up the tea bag 1 from the box 0 at the bed.",
    b"Human toggles the sink on. Human makes the rag 2 soaked in the sink.",
    b"Human cleans up the shoe 0 with the rag 2 at the bed.",
    b"You pick up the shoe from the floor.",
]
HOUSEHOLD = _encode_json(
    {
        "action_list": [_MOVE, {"name": "human-soak-obj", "arguments": ["h", "rag#2", "sink"]}],
        "utterance": ["bring_me", {"class": "rag"}, None],
        "demo_actions": ["move to sink", "pick up rag 2", "give rag 2 to human"],
        "initial_object_dict": {"rag#2": {"states": {"dusty": True}, "inside": "sink"}},
        "goal_idx": 3,
    },
    _MOVE,
)
SAMPLES = _encode_json(
    *({"t": n / 2, "speed": 5 + n, "gap": 20 - n, "lead_speed": 6, "brake": 0} for n in range(8))
)
FRAMES = _encode_json(
    *(
        {
            "t": n / 2,
            "entities": [{"id": 1, "x": n, "y": n * n / 8}, {"id": "b", "kind": "ball", "x": n, "y": 0}],
        }
        for n in range(6)
    )
)
END = b'{"end": true}'
ACTION_TABLES = [
    b"person,start,end,action,object,p,intention\na,1.5,2,take,cup,0.9,tea\na,3,4.5,pour,water,1,tea\n",
    b"Date;Time;Action\n2026-01-13;10:00:01;open\n2026-01-13;10:00:05;close\n",
    b"entity_id,state,last_changed\nlight.hall,on,2026-01-01T10:00:00.000Z\n"
    b"sensor.heat,21.5,2026-01-01T10:00:01.000Z\nlight.hall,off,2026-01-01T10:00:09.000Z\n",
    b"2026-10-25 02:50:00 open\n2026-10-25 02:05:00 close\n",
    b"case,time:timestamp,concept:name,lifecycle:transition\nc,1,weld,start\nc,3,weld,complete\n",
    b"time\tsensor\tstate\tactivity\n---\t---\ns\t\t\t\n1\tdoor\tON\tNap begin\n2\theat\t2.5\t\n"
    b"3\tdoor\tunavailable\t\n4\t\tdoor\tOFF\tNap end\n(4 rows)\n",
    b"# frame action\n# 25 fps\n1 open\n-1 knock\n9 close\n",
]
POSITIONS = {"t": "1,2", "action": "3,4", "intention": "5"}
POSITIONAL_TABLES = [
    b"2026-10-25 02:50:00 door ON Nap begin\n2026-10-25 02:05:00 heat 2.5\n2026-10-25 03:00:00 door OFF Nap end\n",
    b"Log\nTag;Zeit;Was;Wie;Ziel\n25.10.2026;8:00:00;Tor;auf;Tee\n25.10.2026;8:00:09;Tor;zu;Tee\n",
]
SHEET_PATH = "xl/worksheets/sheet1.xml"
MAPPINGS = [ActionSource("home/#", "a", "enter", ("{zones}", "{1}"), per="{id}", t="{t}", counter="{count}")]
DEVICE_MESSAGES = _encode_json(
    *(
        {"id": 1, "zones": ["a", "b"], "t": t, "count": n}
        for n, t in enumerate((1.8e12, "2026-10-25T02:30:00", 5))
    )
)
SEGMENTS = _encode_json(
    {"database": {"v": {"annotations": [{"label": "Run", "segment": [n, 2.5]} for n in (1, 2)]}}}
)
DIALOGUES = [
    b"1 Mary went to the kitchen.\n2 Mary picked up the milk.\n3 Where is the milk?\tkitchen\t1 2\n"
    b"4 She dropped the milk.\n5 Is Mary in the garden?\tno\t1\n1 John is in the garden.\n",
    b"Bob and Ann went to the garden.\nFred is either in the office or the park.\nBob took the ball.\n"
    b"Bob gave the ball to Ann.\nWhat is Ann carrying?\nThe ball.\n\nAnn is no longer in the garden.\n",
]


@cache
def build_targets() -> dict[str, Target]:
    messages = [
        *(
            ("intentd/events/a", event)
            for event in (EVENTS[0], _convert_to_messagepack(EVENTS[2]), b'{"action": "put"}')
        ),
        ("intentd/feedback/a", b'{"id": "x", "result": "done"}'),
        ("intentd/handmethat/h", HOUSEHOLD_TEXT[0]),
        ("intentd/telemetry/car", SAMPLES[0]),
        ("intentd/tracks/hall", FRAMES[0]),
        *(("teslamate/cars/1/speed", speed) for speed in (b"30", b"40")),
    ]
    settings, layout = {"prefix": "intentd", "presets": ["teslamate"]}, ChannelLayout("any", {})
    json_fields = {"tst": "2026-01-01T10:00:00.5Z+0100", "topic": "intentd/events/a", "retain": 0}
    captures = [
        _build_capture(lambda file: LinesWriter(file, settings), messages),
        _build_table(
            "", ((f"{n}.000000000", topic, body.hex()) for n, (topic, body) in enumerate(messages)), " "
        ),
        b"\n".join(
            _encode_json(
                *(json_fields | {"payloadlen": len(item), "payload": item.decode()} for item in EVENTS[:3])
            )
        ),
        b"".join(b"intentd/events/a " + event + b"\n" for event in EVENTS),
    ]
    telemetry_tables = [
        _build_table("t,speed,gap,lead_speed\n", ((n / 2, 5 + n, 20, 6) for n in range(8))),
        _build_table("Time (ms);Speed (km/h)\n", ((500 * n, f"{30 + n},5") for n in range(8)), ";"),
        _build_table("timestamp,speed [mph]\n", ((f"2026-01-01 10:00:0{n}", 30 + 4 * n) for n in range(8))),
        _build_table(
            "time,elapsed,speed,speed\n,s,kn,km/h\n,,gps,can\n",
            ((n, n, 10 + n, 19 + 2 * n) for n in range(8)),
        ),
    ]
    track_tables = [
        _build_table(
            "# fps: 4\n# id frame x/m y/m\n", ((n % 2, n // 2, n % 2 * n / 8, 0) for n in range(12)), " "
        ),
        _build_table(
            "t,id,x (m),y (m),kind\n", ((n // 2 / 2, n % 2, n, n * n / 8, "person") for n in range(12))
        ),
        _build_table("", ((10.0 * n, 1.0, n / 2, 3.5) for n in range(8)), "\t"),
    ]
    value_messages = [
        b"\n\n".join(b"%d" % speed for speed in (30, 35, 40, 40, 0)),
        b'{"VehicleSpeed": 30}\n\n31',
    ]
    return {
        "rules": Target(
            _read_rules, list(_generate_rule_seeds()), [word.encode() for word in sorted(get_keywords())]
        ),
        "json": Target(_read_message, EVENTS),
        "messagepack": Target(
            lambda data: _read_message(_convert_to_messagepack(data)),
            [*EVENTS, *map(_convert_to_messagepack, EVENTS)],
        ),
        "events-file": Target(
            partial(_read_file, "a.jsonl", "events"),
            [b"\n".join(EVENTS), json.dumps(list(map(json.loads, EVENTS[:2])), indent=1).encode()],
        ),
        "handmethat": Target(
            partial(_read_feed, partial(HandMeThatFeed, "a"), _send_message),
            [MESSAGE_SEPARATOR.join(HOUSEHOLD_TEXT), MESSAGE_SEPARATOR.join(HOUSEHOLD)],
        ),
        "handmethat-file": Target(
            partial(_read_file, "a.txt", "handmethat"), [b"\n".join(HOUSEHOLD_TEXT), *HOUSEHOLD]
        ),
        "telemetry": Target(
            partial(_read_feed, partial(TelemetryFeed, "a"), _send_message),
            [MESSAGE_SEPARATOR.join([*SAMPLES, END]), b"[%s]" % b",".join(SAMPLES)],
        ),
        "telemetry-values": Target(
            partial(_read_feed, partial(TelemetryFeed, "a"), _send_value), value_messages
        ),
        "telemetry-file": Target(
            partial(_read_file, "a.csv", "telemetry"), [*telemetry_tables, b"\n".join(SAMPLES)]
        ),
        "tracks": Target(
            partial(_read_feed, partial(TracksFeed, "a"), _send_message),
            [MESSAGE_SEPARATOR.join(FRAMES), MESSAGE_SEPARATOR.join([*FRAMES, END])],
        ),
        "tracks-file": Target(partial(_read_file, "a.txt", "tracks"), [*track_tables, b"\n".join(FRAMES)]),
        "actions-file": Target(partial(_read_file, "a.csv", "actions"), ACTION_TABLES),
        "positions-file": Target(
            partial(_read_file, "a.txt", "actions", columns=POSITIONS), POSITIONAL_TABLES
        ),
        "workbook": Target(_read_workbook, [_build_workbook()[SHEET_PATH]]),
        "mapping": Target(
            partial(_read_feed, partial(MappingFeed, "a", MAPPINGS), _send_device_message),
            [MESSAGE_SEPARATOR.join(DEVICE_MESSAGES)],
        ),
        "segments": Target(partial(_read_file, "a.json", "segments"), SEGMENTS),
        "dialogue": Target(partial(_read_file, "a.txt", "dialogue"), DIALOGUES, b" ".join(DIALOGUES).split()),
        "capture": Target(partial(_read_file, "a.txt", "capture"), captures),
        "mcap": Target(
            partial(_read_file, "a.mcap", "mcap"),
            [_build_capture(lambda file: McapWriter(file, settings, lambda _: layout), messages)],
        ),
    }


class _InputTimeout(BaseException):
    """A BaseException, so that a reader's `except Exception` cannot catch it."""


def _raise_timeout(*_: object) -> None:
    raise _InputTimeout


def _create_time_limit(seconds: float) -> Callable[[int], bool]:
    """Return a `should_continue` for `seconds` of CPU time, which also restarts the input timeout."""
    end = time.process_time() + seconds

    def should_continue(_: int) -> bool:
        is_running = time.process_time() < end
        signal.setitimer(signal.ITIMER_PROF, INPUT_TIMEOUT if is_running else 0)
        return is_running

    return should_continue


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="TARGET", help=", ".join(build_targets()))
    parser.add_argument("--seconds", type=float, default=60.0, help="of CPU, for each target")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY", help="where to save the inputs that fail")
    options = parser.parse_args()
    if unknown := set(options.names) - build_targets().keys():
        parser.error(f"there is no target {unknown.pop()}")
    logging.disable()
    signal.signal(signal.SIGPROF, _raise_timeout)
    failed = False
    for name in options.names or build_targets():
        input_count, accepted_count, failures = fuzz_target(
            build_targets()[name], options.seed, _create_time_limit(options.seconds)
        )
        print(
            f"{name:18}{input_count:>10,} inputs{accepted_count / input_count:6.0%} accepted{len(failures):4} failures",
            flush=True,
        )
        for number, (kind, data) in enumerate(failures.items()):
            failed = True
            print(f"    {kind}: {data[:200]!r}", flush=True)
            if options.keep:
                options.keep.mkdir(parents=True, exist_ok=True)
                (options.keep / f"{name}-{number}").write_bytes(data)
    sys.exit(failed)


if __name__ == "__main__":
    main()
