import gzip
import io
import json
import tracemalloc

import pytest

from adapters.payloads import MAX_PAYLOAD
from adapters.recordings import ReadOptions, read_events
from adapters.tables.rows import Table
from rules.errors import UserError
from rules.events import Action, End

MESSAGES = [{"t": 1, "action": "open", "args": ["}{"]}, {"stream": "b", "t": 2, "end": True}]
EVENTS = [Action("day", 1.0, "open", ("}{",)), End("b", 2.0, True)]
LINES = "".join(json.dumps(message) + "\n" for message in MESSAGES)


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="day.jsonl"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return write_file


LAYOUTS = {
    "lines": LINES,
    "no last newline": LINES.strip(),
    "bom and crlf": "\ufeff" + LINES.replace("\n", "\r\n"),
    "blank lines": "\n \n" + LINES.replace("\n", "\n\n"),
    "array": json.dumps(MESSAGES),
    "indented array": json.dumps(MESSAGES, indent=2),
    "array a line": "".join(json.dumps([message]) + "\n" for message in MESSAGES),
    "indented objects": "\n".join(json.dumps(message, indent=1) for message in MESSAGES),
    "gzip": gzip.compress(LINES.encode()),
}


@pytest.mark.parametrize("content", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_gives_the_same_events(write_file, content):
    assert list(read_events(write_file(content))) == EVENTS


def test_an_empty_array_has_no_events_but_an_empty_file_is_an_error(write_file):
    assert list(read_events(write_file("[]"))) == []
    with pytest.raises(UserError, match="it is empty"):
        list(read_events(write_file("\n")))


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_standard_input_is_read_and_left_open(monkeypatch, compress):
    stdin = io.TextIOWrapper(io.BufferedReader(io.BytesIO(compress(LINES.encode()))))
    monkeypatch.setattr("sys.stdin", stdin)
    assert [event.stream for event in read_events("-")] == ["stdin", "b"]
    assert not stdin.closed


def test_the_default_stream_comes_from_the_file_name_or_the_options(write_file):
    path = write_file(gzip.compress(LINES.encode()), "take #2.JSONL.gz")
    assert [event.stream for event in read_events(path)] == ["take _2", "b"]
    assert [event.stream for event in read_events(path, None, ReadOptions(stream="x"))] == ["x", "b"]


def test_a_directory_gives_its_recordings_in_order_under_distinct_names(write_file, tmp_path):
    for name in ("b/day.jsonl", "a/day.jsonl", "c.json", ".hidden.json", "README.md", "notes.txt"):
        write_file('{"t": 1, "action": "a"}', name)
    assert [event.stream for event in read_events(str(tmp_path))] == ["a.day", "b.day", "c"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n" + LINES + '{"action": "a"}\n', r"day.jsonl:4: .*add `t`"),
        (LINES + '{"t": 3, "act', "day.jsonl:3: not valid JSON"),
        (LINES + '{"t": 3,\n' + LINES, "day.jsonl:4: not valid JSON.*from line 3"),
        (LINES + "oops\n", "day.jsonl:3: expected a JSON object"),
        ('[\n{"t": 1,\n"action": "a"},\n{"t": 1, "action": ""}]', "day.jsonl:4: `action` is empty"),
        ('[{"t": 1, "action": "a"},', "closing ]"),
        ('[{"t": ' + "[" * 500_000, "day.jsonl:1: .*nested"),
        ('{"t": "' + "x" * 3 * MAX_PAYLOAD, "day.jsonl:1: .*limit"),
        (LINES.encode("utf-16"), "save it as UTF-8"),
        (gzip.compress(LINES.encode())[:-12], "cut short"),
    ],
    ids=range(10),
)
def test_errors_name_the_file_and_line(write_file, content, message):
    with pytest.raises(UserError, match=message):
        list(read_events(write_file(content)))


def test_telemetry_tables_and_json_give_the_same_events(write_file):
    samples = [{"t": n / 10, "speed": 10 + n / 8} for n in range(50)]
    table = write_file("t,speed\n" + "".join(f"{s['t']},{s['speed']}\n" for s in samples), "car.csv")
    events = list(read_events(table))
    assert any(isinstance(event, Action) and "accelerate" in event.action for event in events)
    assert list(read_events(write_file(json.dumps(samples), "car.json"))) == events
    renamed_table = write_file("t,v\n" + "".join(f"{s['t']},{s['speed']}\n" for s in samples), "car.dat")
    options = ReadOptions(columns={"speed": "v"}, units={"speed": "m/s"})
    assert list(read_events(renamed_table, "telemetry", options)) == events
    with pytest.raises(UserError, match="for tables"):
        list(read_events(write_file(json.dumps(samples), "car.json"), None, options))


def test_unreadable_input_errors_give_advice(write_file, tmp_path):
    with pytest.raises(UserError, match="no recordings"):
        list(read_events(str(tmp_path)))
    with pytest.raises(UserError, match=r"absent\.jsonl: cannot read it"):
        list(read_events(str(tmp_path / "absent.jsonl")))
    with pytest.raises(UserError, match="give --format"):
        list(read_events(write_file("hello", "notes.log")))
    with pytest.raises(UserError, match="choose from events, actions"):
        list(read_events(write_file(LINES), "xml"))


@pytest.mark.parametrize("separator", [",", ",\n", "\n"], ids=["one-line array", "array", "lines"])
def test_memory_does_not_grow_with_the_file(write_file, monkeypatch, separator):
    monkeypatch.setattr("adapters.files.MAX_PAYLOAD", 1000)
    records = separator.join(json.dumps({"t": t, "action": "a", "id": "x" * 100}) for t in range(20_000))
    path = write_file(records if separator == "\n" else f"[{records}]")
    tracemalloc.start()
    total = sum(event.t for event in read_events(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == sum(range(20_000))
    assert peak < len(records) / 4


def test_header_candidates_are_limited_in_width_and_cell_length():
    candidates = []
    Table(["a," * 5000, " " * 50_000 + "x,y"], "log.csv", ",").find_header(candidates.append)
    assert len(candidates) == 1
    assert max(map(len, candidates[0])) <= 300
