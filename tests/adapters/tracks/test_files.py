import gzip
import json

import pytest

from adapters.recordings import ReadOptions, read_events, read_with_scenes
from rules.errors import UserError
from rules.events import Action, End
from rules.scenes import Scene, Venue

# Step, id, x and y: the first person turns left, and the second stands.
ROWS = [(n, 1, min(n, 10) * 0.5, max(n - 10, 0) * 0.5) for n in range(20)] + [(n, 2, 9, 9) for n in range(8)]


def build_table(format_row, header="", rows=ROWS):
    return header + "".join(format_row(*values) + "\n" for values in rows)


HEADERLESS = build_table(lambda n, id, x, y: f"{n * 10}.0\t{id}.0\t{x}\t{y}")


@pytest.fixture
def read_tracks(tmp_path):
    def read_tracks(text, suffix="txt", reader=read_events, format=None, **options):
        path = tmp_path / f"hall.{suffix}"
        path.write_bytes(gzip.compress(text.encode()) if suffix.endswith("gz") else text.encode())
        return list(reader(str(path), format, ReadOptions(**options)))

    return read_tracks


def test_rows_grouped_by_track_become_events_in_time_order(read_tracks):
    events = read_tracks(HEADERLESS)
    assert [event.t for event in events] == sorted(event.t for event in events)
    assert [(e.stream, e.action) for e in events if isinstance(e, Action) and e.action != "straight"] == [
        ("hall:1", "start"),
        ("hall:2", "stop"),
        ("hall:1", "left"),
    ]
    assert [e for e in events if isinstance(e, End)] == [End("hall:2", 4.8, True), End("hall:1", 7.6, True)]


FRAMES = "".join(
    json.dumps({"t": n * 4 / 10, "entities": [{"id": i, "x": x, "y": y} for k, i, x, y in ROWS if k == n]})
    + "\n"
    for n in range(20)
)
FILE_VARIANTS = {
    "windows": ("\ufeff" + HEADERLESS.replace("\n", "\r\n\r\n"), "txt.gz", {}),
    "padded": ("# from the roof\n" + HEADERLESS.replace("\n", "\t\n"), "txt", {"format": "tracks"}),
    "json": (FRAMES, "jsonl", {}),
    "named": (
        build_table(lambda n, i, x, y: f"{y},{x},{i},{n * 0.4},Person", "Y,X,Track ID,Time,Class\n"),
        "csv",
        {},
    ),
    "punctuated": (
        build_table(lambda n, i, x, y: f"{n * 400},{i},{x},{y}", "TIME_MS,track.id,Pos.X,Pos.Y\n"),
        "csv",
        {},
    ),
    "commas": (
        build_table(lambda n, i, x, y: f"{n * 0.4};{i};{x};{y}".replace(".", ","), "t;id;x;y\n"),
        "csv",
        {},
    ),
    "header": (
        build_table(lambda n, i, x, y: f"{n * 400},{i},{x * 100},{y * 100}", "t (ms),id,x_cm,y_cm\n"),
        "csv",
        {},
    ),
    "pixels": (
        build_table(lambda n, i, x, y: f"{n * 12} {i} {x * 25} {500 - y * 25}"),
        "txt",
        {"units": {"x": "4cm/px"}},
    ),
    "feet": (
        build_table(lambda n, i, x, y: f"{n} {i} {x / 0.3048} {y / 0.3048}"),
        "txt",
        {"units": {"x": "ft", "frame": "2.5fps"}},
    ),
    "renamed": (
        build_table(lambda n, i, x, y: f'{n * 0.4},"{i}",{x},{y}', "Monday\n\nt,who,east,north\n"),
        "csv",
        {"format": "tracks", "columns": {"id": "who", "x": "east", "y": "north"}},
    ),
}


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_every_layout_and_unit_gives_the_same_events(read_tracks, name):
    text, suffix, options = FILE_VARIANTS[name]
    assert read_tracks(text, suffix, **options) == read_tracks(HEADERLESS)


def test_only_inferred_units_are_logged(read_tracks, caplog):
    read_tracks(HEADERLESS, units={"frame": "25fps"})
    assert not caplog.text
    assert [e.action for e in read_tracks(FILE_VARIANTS["pixels"][0]) if isinstance(e, Action)].count(
        "left"
    ) == 1
    assert "--unit frame=30fps" in caplog.text and "m/px" in caplog.text


def test_scenes_follow_their_events_only_when_requested(read_tracks):
    items = read_tracks(HEADERLESS, reader=read_with_scenes)
    assert [item for item in items if not isinstance(item, Scene)] == read_tracks(HEADERLESS)
    assert sum(isinstance(item, Scene) for item in items) == 20
    assert [type(item) for item in items if item.t == 1.6] == [Action, Scene]


def test_sportvu_clips_are_in_feet_with_two_baskets(read_tracks):
    text = "0 -1 10 20 BALL\n0 7 10 20 PLAYER\n12 -1 10 20 BALL\n12 7 10 20 PLAYER\n"
    scene = read_tracks(text, reader=read_with_scenes)[1]
    assert (scene.t, scene.entities[1].x) == (0.12, 3.048)
    assert [entity.kind for entity in scene.entities] == ["ball", "player", "basket", "basket"]


def test_a_scene_column_separates_equal_ids(read_tracks):
    text = build_table(lambda n, i, x, y: f"{n * 0.4},{'ab'[i - 1]},1,{x},{y}", "t,scene,id,x,y\n")
    assert {event.stream for event in read_tracks(text, "csv")} == {"a:1", "b:1"}


@pytest.mark.parametrize(
    ("text", "units", "reason"),
    [
        (HEADERLESS + "200\t1\t2\n", {}, "hall.txt:29: the row has 3 cells"),
        (HEADERLESS + "200\t1\tinf\t2\n", {}, "hall.txt:29: x must be a finite number"),
        (HEADERLESS + "0\t1\t2\t2\n", {}, "hall.txt:29: two entities of one frame"),
        (HEADERLESS, {"x": "cubits"}, "is not a unit of length"),
        (HEADERLESS, {"frame": "0fps"}, "is not a unit of frame"),
        (HEADERLESS, {"speed": "km/h"}, "units for x, y, t and frame"),
        (HEADERLESS + "#REF!\t1\t2\t2\n", {}, "hall.txt:29: frame must be a finite number"),
        ("t,id,x,y,kind\n0,1,2,3,Fußgänger\n", {}, "give people the kind `person`"),
        ('{"t": 0, "entities": [{"id": 1, "kind": "car", "x": 0, "y": 0}]}', {}, "nobody is in it"),
        ("t,id,x,y\n", {}, "no positions"),
        ("t,id,x,x,y\n0,1,2,3,4\n", {}, "'x', 'x' could each be the x"),
        ("who,when,a,b\n1,2,3,4\n", {}, "--column x=HEADER"),
        (build_table(lambda n, i, x, y: f"{n * 400},{i},{x},{y}", "t,id,x,y\n"), {}, "--unit t=ms"),
        (build_table(lambda n, i, x, y: f"{n * 10} {i} {x * 3.3} {y * 3.3}"), {}, "the unit is ambiguous"),
        ('{"entities": []}', {}, "needs a time"),
    ],
    ids=lambda value: value[-24:] if isinstance(value, str) else "",
)
def test_an_invalid_file_is_rejected_with_its_cause(read_tracks, text, units, reason):
    with pytest.raises(UserError, match=reason):
        read_tracks(text, format="tracks", units=units)


@pytest.mark.parametrize(
    "notes",
    [
        "Each line is\nframe id x y\nin metres\n",
        "frame id x y\nand a kind too\n",
        "the x and y, with x first\n",
    ],
)
def test_notes_in_a_directory_are_not_read_as_tracks(read_tracks, tmp_path, notes):
    expected = read_tracks("frame id x y\n" + HEADERLESS.replace("\t", " "))
    (tmp_path / "README.txt").write_text(notes)
    assert list(read_events(str(tmp_path))) == expected != []


def test_a_headerless_file_may_start_with_a_missing_position(read_tracks):
    assert read_tracks("0\t3\tnan\tNaN\n" + HEADERLESS) == read_tracks(HEADERLESS)


def test_a_ball_venue_gets_no_movement_actions(read_tracks):
    assert {
        type(event) for event in read_tracks(HEADERLESS, venue=Venue(shot="shot", follows_ball=True))
    } == {End}
