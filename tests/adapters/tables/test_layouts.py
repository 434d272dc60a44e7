"""Layouts, marks for missing values and checks of roles, across the three kinds of table."""

import gzip
import logging
import re
import tracemalloc
import zipfile
from datetime import datetime

import openpyxl
import pytest

from adapters.recordings import ReadOptions, read_events
from agent.cli.events import open_recordings
from agent.cli.options import ReadArguments
from rules.errors import UserError
from rules.events import Action, Label, Signals

DAY = 1711324800.0  # 2024-03-25 00:00 UTC


@pytest.fixture
def read_table(tmp_path):
    def read_table(text, name="a.csv", format=None, **options):
        (tmp_path / name).write_text(text if isinstance(text, str) else "\n".join(text))
        return list(read_events(str(tmp_path / name), format, ReadOptions(**options)))

    return read_table


def select_events(events, kind):
    return [event for event in events if isinstance(event, kind)]


def list_names(events):
    return [event.action for event in select_events(events, Action)]


def list_speeds(events):
    return [event.signals["speed"] for event in select_events(events, Signals)]


LAYOUTS = {
    "aligned tabs": (
        "Time   \tAction\n-------\t------\n2024-03-25 08:00:00\t\topen\n2024-03-25 08:00:05\t\t\tclose",
        {},
    ),
    "psql": (
        " time | action\n------+-------\n 2024-03-25 08:00:00 | open\n 2024-03-25 08:00:05 | close\n(2 rows)\n",
        {},
    ),
    "markdown": (
        "| time | action |\n| --- | :--- |\n| 2024-03-25 08:00:00 | open |\n| 2024-03-25 08:00:05 | close |",
        {},
    ),
    "spaces": ("time action\n2024-03-25 08:00:00 open\n2024-03-25 08:00:05   close", {}),
    "wide spaces": ("Start time    Action name\n2024-03-25 08:00:00  open\n2024-03-25 08:00:05  close", {}),
    "wordy title": (
        "time and action log\ntime,action\n2024-03-25 08:00:00,open\n2024-03-25 08:00:05,close",
        {},
    ),
    "comment header": ("#made by a logger\n# time action\n1711353600\topen\n#pause\n1711353605\tclose", {}),
    "units row": ("time,action\n[ms],\n1711353600000,open\n1711353605000,close", {}),
    "pasted": ("```csv\ntime,action\n,-\n1711353600\uff0e0,open\n1711353605,close\n```\n", {}),
    "count footer": ("time\taction\n1711353600\topen\n1711353605\tclose\nLength: 2\n", {}),
    "mixed separators": ("2024-03-25 08:00:00 open\n2024-03-25\t08:00:05\tclose", {}),
    "pointer": ("time,id,event,click_x,click_y\n1711353600,1,open,3,4\n1711353605,1,close,5,6", {}),
    "no header": ("2024-03-25 08:00:00 open\n2024-03-25 08:00:05 close", {}),
    "positions": ("x 25.03.2024 8:00:00 open\nx 25.03.2024 8:00:05 close extra", {"t": "2,3", "action": "4"}),
    "positions under a header": (
        "Log\nZeit;Tat\n1711353600,0;open\n1711353605,0;close",
        {"t": "1", "action": "2"},
    ),
    "date parts": ("2024,3,25,8,0,0,open\n2024,3,25,8,0,5,close", {"t": "1,2,3,4,5,6", "action": "7"}),
    "duplicate headers": ("time,action,Time,Action\n1711353600,open,0,open\n1711353605,close,5,close", {}),
    "short rows": ("time,action,note\n1711353600,open\n1711353605,close,late", {}),
    "blank stream": ("time,user,action\n1711353600,,open\n1711353605,,close", {}),
    "missing times": ("time,end,action\n1711353600,-1,open\n-1,-1,knock\n1711353605,-1,close", {}),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts_give_the_same_actions(read_table, name):
    text, columns = LAYOUTS[name]
    expected = [Action("a", DAY + 28800, "open"), Action("a", DAY + 28805, "close")]
    assert read_table(text, "a.txt", columns=columns) == expected


WALK = [(n, id, round(1 + n * 0.08, 2), id) for id in (1, 2) for n in range(40)]
SENSOR_LOG = [
    *(f"{2 * n},stove,{('ON', 'OFF')[n % 2]},cook" for n in range(30)),
    *(f"{100 + 1500 * n},bed,{('ON', 'OFF')[n % 2]},sleep" for n in range(8)),
]
REJECTIONS = {
    "no header": ["2024-03-25 08:00:00 door ON", "2024-03-25 08:00:09 door OFF"],
    "ids or times": ["7 1711353600 open", "8 1711353605 close"],
    "two actions": ["t,action,action", "1,open,door"],
    "constant time": ["time,action", *(f"0,a{n}" for n in range(9))],
    "label": ["t,source,activity", *(f"{n},s{n % 3},cook" for n in range(30))],
    "two clocks": ["time,timestamp,speed (m/s)", *(f"{n},{5 * n},3" for n in range(9))],
    "two speeds": ["t,speed (m/s),speed (m/s)", *(f"{n},{n},{30 - n}" for n in range(9))],
    "unknown kind": ["t,id,x,y,type", *(f"{n / 16},{id},{x},{y},adult" for n, id, x, y in WALK)],
    "constant position": ["t,id,x,y", *(f"{n},1,4,4" for n in range(30))],
    "blank stream": ["t,car,speed", "0,van,3", "1,,4"],
}


@pytest.mark.parametrize("name", REJECTIONS)
def test_following_the_advice_of_a_rejection_reads_the_file(read_table, name):
    with pytest.raises(UserError) as rejection:
        read_table(REJECTIONS[name], "a.txt")
    options = {"column": {}, "unit": {}}
    for option, role, value in re.findall(
        r"--(column|unit) (\w+)=(?!HEADER)(-|\w+(?:,\d+)*)", str(rejection.value)
    ):
        options[option].setdefault(role, value)
    assert any(options.values())
    assert read_table(REJECTIONS[name], "a.txt", columns=options["column"], units=options["unit"])


def test_roles_are_logged(read_table, caplog):
    caplog.set_level(logging.INFO)
    read_table("When,Verb,Note\n1,a,b")
    assert "t from 'When'; action from 'Verb'; not read: 'Note'" in caplog.text


def test_a_constant_column_is_not_the_time_if_another_varies(read_table):
    assert [e.t for e in read_table(["start,time,action", *(f"9,{n},a" for n in range(6))])] == [*range(6)]


def test_tiers_are_read_alone_or_together(read_table):
    text = (
        "Begin Time - ss.msec\tEnd Time - ss.msec\tgaze\thand\n1\t2\tlook\t\n2\t3\t\tgrip\n3\t4\tblink\tdrop"
    )
    assert list_names(read_table(text, columns={"action": "gaze"})) == ["look", "blink"]
    assert list_names(read_table(text, columns={"action": "gaze,hand"})) == ["look", "grip", "blink", "drop"]


def test_a_label_beside_sensor_rows_is_one_intention(read_table):
    events = read_table(["time,sensor,state,activity", *SENSOR_LOG])
    assert set(list_names(events)) == {"stove_on", "stove_off", "bed_on", "bed_off"}
    assert select_events(events, Label) == [Label("a", 0, 58, "cook"), Label("a", 100, 10600, "sleep")]
    split = read_table(["time,sensor,state,activity", *SENSOR_LOG], units={"pause": "10min"})
    assert len(select_events(split, Label)) == 9


def test_a_pause_does_not_split_a_label_where_all_time_is_labelled(read_table):
    rows = [f"{4 * n + k},a,{'xy'[n % 2]}" for n in range(12) for k in range(4)]
    rows += [f"{48 + 3000 * n + k},a,sleep" for n in range(4) for k in range(3)]
    assert select_events(read_table(["t,action,goal", *rows]), Label)[12:] == [Label("a", 48, 9050, "sleep")]


def test_begin_and_end_marks_beside_sensor_rows_are_a_label(read_table):
    rows = ["1 M1 ON Nap begin", "2 T1 20.5", "3 M1 unavailable", "4 T1 unavailable", "5 M1 OFF Nap end"]
    expected = [
        Label("a", 1, 5, "nap"),
        Action("a", 1, "m1_on"),
        Signals("a", 2, {"t1": 20.5}),
        Signals("a", 4, {"t1": None}),
        Action("a", 5, "m1_off"),
    ]
    columns = {"t": "1", "action": "2,3"}
    assert read_table(rows, "a.txt", columns=columns | {"intention": "4,5"}) == expected
    assert read_table(rows, "a.txt", columns=columns | {"intention": "4"}) == expected
    header = "time,sensor,state,activity"
    assert read_table([header, *(",".join([*row.split(" ", 3), ""][:4]) for row in rows)]) == expected


@pytest.mark.parametrize(
    "header",
    [
        "case:concept:name,time:timestamp,concept:name,lifecycle:transition",
        "Subject,Time,Behavior,Status",
        "case,t,activity,event",
    ],
)
def test_start_and_stop_rows_are_one_action(read_table, header):
    rows = ["c,1,weld,start", "d,2,weld,START", "c,3,weld,complete", "d,5,weld,stop", "c,6,pack,complete"]
    assert read_table([header, *rows]) == [
        Action("c", 1, "weld", until=3),
        Action("d", 2, "weld", until=5),
        Action("c", 6, "pack"),
    ]


def test_a_sensors_interval_counts_from_its_start(read_table):
    assert read_table("start,end,sensor\n10,20,mat") == [Action("a", 10, "mat")]
    assert read_table("start,end,action\n10,20000,mat") == [Action("a", 10, "mat")]
    assert read_table("start,end,action\n10,20000,mat", units={"interval": "end"})[0].until == 20000


NIGHT = [
    "2024-10-27 01:30:00,a",
    "2024-10-27 02:40:00,b",
    "2024-10-27 02:10:00,c",
    "2024-10-27 02:45:00,d",
    "2024-10-27 06:00:00,e",
]


@pytest.mark.parametrize("step", [1, -1])
def test_the_repeated_hour_keeps_its_order(read_table, step):
    events = read_table(["time,action", *NIGHT[::step]], timezone="Europe/Paris")
    assert [(e.action, (e.t - events[0].t) / 60) for e in events] == [
        *zip("abcde", (0, 70, 100, 135, 330), strict=True)
    ]


def test_a_repeated_hour_of_an_unknown_zone_is_reported(read_table, caplog):
    read_table(["time,action", *NIGHT])
    assert "--timezone NAME" in caplog.text


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        ("time,action\n25 Mar 2024 09:00,a", 0),
        ("time,action\n2024-03-25 09:00:00 JST,a", 0),
        ("time,id,x,y\n1711324800000,1,2,3", 0),
        ("time (days),action\n45376.375,a", 0),
        ("Time (UTC),action\n2024-03-25 09:00,a", 9),
        ("time,speed (m/s)\n2024-03-25 09:00,1", 0),
        ("time,id,x,y\n2024-03-25 09:00,1,2,3", 0),
    ],
)
def test_every_table_applies_the_zone_unless_its_header_says_utc(read_table, text, hours):
    assert read_table(text, timezone="Asia/Tokyo")[0].t == DAY + 3600 * hours


def test_spellings_that_look_alike_merge_and_others_do_not(read_table):
    events = read_table(
        "t,user,action,object\n1,Jo\xa0 Li,go -1,Na\n2,Jo Li,go 1,caf\xe9\n3,Jo Li,\uff47o 1,cafe\u0301\n4,Jo Li,a,N/A"
    )
    assert [(e.stream, e.action, *e.args) for e in events] == [
        ("Jo Li", "go_minus_1", "Na"),
        *[("Jo Li", "go_1", "caf\xe9")] * 2,
        ("Jo Li", "a"),
    ]
    assert {e.stream for e in read_table("t,driver,speed\n0,Jo\xa0 Li,1\n1,Jo Li,1")} == {"Jo Li"}


def test_files_with_one_base_name_are_different_streams(tmp_path):
    for name in ("x/log.csv", "y/log.csv", "y/log.tsv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("t,action\n1,a")
    recordings = open_recordings([str(tmp_path / "x/log.csv"), str(tmp_path / "y")], ReadArguments())
    assert [e.stream for _, events in recordings for e in events] == ["log", "y.log", "y.log.2"]


def test_column_names_in_json_are_reported_once(read_table, caplog):
    read_table(['{"t": 1, "action": "a", "object": "cup", "note": 1}'] * 2, "a.jsonl")
    assert [record.args[1] for record in caplog.records] == ["`object` to `args`"]


def build_history(entity, *states):
    rows = (f"{entity},{state},1970-01-01T00:00:0{t}Z" for t, state in enumerate(states))
    return ["entity_id,state,last_changed,temperature", *rows]


def test_a_history_keeps_repeated_presses_and_distinct_states(read_table):
    assert list_names(read_table(build_history("sensor.b", "", "tap", "", "tap"))) == ["b_tap"] * 2
    states = ["idle", "Ch+", "Ch-", "दिन", "दान", "🔔", "🔥"]
    assert len(set(list_names(read_table(build_history("sensor.b", *states))))) == 6


def test_a_lost_signal_is_null(read_table):
    events = read_table(build_history("sensor.watts", 900, "unavailable", "unknown", 900))
    assert [(e.t, e.signals["watts"]) for e in events] == [(0, 900), (1, None), (3, 900)]
    assert list_speeds(read_table("t,speed\n5,3\n6,unavailable\n-1,9\n7,3")) == [3, None, 3]


TELEMETRY = {
    "knots": ("time,speed", "{n},{knots}", {"units": {"speed": "kn"}}),
    "knots in the header": ("time,speed_knots", "{n},{knots}", {}),
    "a multiple": ("time,speed", "{n},{v}0", {"units": {"speed": "0.1m/s"}}),
    "wide brackets": ("time,Speed\uff08m/s\uff09", "{n},{v}", {}),
    "thousands": ("time,Speed (m/s),rpm", '{n},{v}.0,"1,2{n}0"', {}),
    "units and sources": (
        "Laps\n\ntimestamp,elapsed,speed,speed\nunix time,s,m/s,m/s\n,,gps,1: can",
        "{n},{n},{v},{v}.2",
        {},
    ),
    "two clocks": (
        "GPS Time,Device Time,GPS Speed (Meters/second),Speed (OBD)(km/h)",
        "Thu Jan 01 01:00:0{n} GMT+01:00 1970,01-Jan-1970 01:00:0{n}.3,{v},{kmh}",
        {},
    ),
    "a dead speed": ("time,gps_speed (m/s),speed_obd (m/s)", "{n},0,{v}", {}),
    "blank streams": ("Date,vehicle_id,vin,speed_mps", "1970-01-01 00:00:0{n},,,{v}", {}),
    "no stream": ("time,driver,speed_mps", "{n},d{n},{v}", {"columns": {"stream": "-"}}),
    "no header": (
        "",
        "1970-01-01 00:00:0{n} {v}",
        {"columns": {"t": "1,2", "speed": "3"}, "units": {"speed": "m/s"}},
    ),
}


@pytest.mark.parametrize("name", TELEMETRY)
def test_telemetry_layouts_give_the_same_samples(read_table, name):
    header, row, options = TELEMETRY[name]
    rows = (row.format(n=n, v=5 + n, kmh=round((5 + n) * 3.6), knots=(5 + n) * 3600 / 1852) for n in range(6))
    events = read_table([header, *rows], **options)
    assert [(e.stream, e.t) for e in select_events(events, Signals)] == [("a", n) for n in range(6)]
    assert list_speeds(events) == pytest.approx([*range(5, 11)])
    assert list_names(events) == ["free_accelerate"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("t,speed\n", "no rows"),
        ("t,speed\n0,\n1,", "no row has both"),
        ("t,speed\n" + "4,3\n" * 9, "never changes"),
        ("t,speed\n45376.5,3\n45376.50001,4", "t=days"),
    ],
)
def test_telemetry_without_samples_or_a_clock_is_rejected(read_table, text, cause):
    with pytest.raises(UserError, match=cause):
        read_table(text)


TRACKS = {
    "comment header": (
        "#Hall\n# framerate: 16 fps\n# id frame x/cm y/cm z/cm",
        "{id}\t{n}\t{x}e2\t{y}00\t170",
        {},
    ),
    "ped": ("frame,id,x,y,type", "{n},{id},{x},{y},ped", {"units": {"frame": "16fps"}}),
    "estimates": (
        "id,frame,label,x_est,y_est,vx_est,vy_est",
        "{id},{n},ped,{x},{y},1,0",
        {"units": {"t": "16fps"}},
    ),
    "no kind": ("t,id,x,y,type", "{t},{id},{x},{y},7", {"columns": {"kind": "-"}}),
    "constant time": ("time,frame,id,x,y", "0,{n},{id},{x},{y}", {"units": {"frame": "16fps"}}),
    "constant position": ("t,id,x,y,pos_x,pos_y", "{t},{id},-1,-1,{x},{y}", {}),
    "positions": ("", "{id} {y} {x} {t} 9", {"columns": {"t": "4", "id": "1", "x": "3", "y": "2"}}),
    "empty slots": ("t,id,x,y", "{t},{id},{x},{y}\n{t},{id}0,0,0\n{t},{id}1,-1,-1", {}),
}


@pytest.mark.parametrize("name", TRACKS)
def test_track_layouts_give_the_same_events(read_table, name):
    def build_rows(header, row):
        return [header, *(row.format(n=n, t=n / 16, id=id, x=x, y=y) for n, id, x, y in WALK)]

    header, row, options = TRACKS[name]
    expected = read_table(build_rows("t,id,x,y", "{t},{id},{x},{y}"), "a.txt")
    assert set(list_names(expected)) == {"start", "straight"}
    assert read_table(build_rows(header, row), "a.txt", **options) == expected


def test_a_radar_slot_that_changes_its_person_makes_no_turn(read_table):
    rows = ["t,id,x,y"]
    for n in range(80):
        first, second = f"{n / 10 - 2:.1f},1.5", f"1,{5.5 - 0.06 * n:.2f}"
        slots = (first, second) if n < 40 else (second, "0,0")
        rows += [f"{n / 10},{id},{position}" for id, position in enumerate(slots)]
    assert set(list_names(read_table(rows))) == {"start", "straight"}


def test_a_workbook_is_read_from_its_first_filled_or_named_sheet(tmp_path, caplog):
    workbook = openpyxl.Workbook()
    for title, rows in {
        "Log": [
            ["Shift 2"],
            [],
            ["Time", "Action", "Object"],
            [datetime(2024, 3, 25, 9), "take", "cup, red"],
            [datetime(2024, 3, 25, 9, 1), "wave"],
        ],
        "Car": [["t", "speed"], [0.5, 1.234]],
    }.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path := str(tmp_path / "a.xlsx"))
    events = list(read_events(path, None, ReadOptions(timezone="Asia/Tokyo")))
    assert events == [Action("a", DAY, "take", ("cup, red",)), Action("a", DAY + 60, "wave")]
    assert "--sheet NAME reads one of 'Car'" in caplog.text
    assert list_speeds(read_events(path, None, ReadOptions(sheet="car"))) == [1.234]
    with pytest.raises(UserError, match="no sheet is called 'Bus'"):
        list(read_events(path, None, ReadOptions(sheet="Bus")))


@pytest.mark.parametrize(("size", "cause"), [(10, "not a valid"), (10_000_000, "expands to")])
def test_a_damaged_or_expanding_workbook_is_rejected(tmp_path, size, cause):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * size)
    with pytest.raises(UserError, match=cause):
        list(read_events(str(tmp_path / "a.xlsx")))


def test_padding_to_a_spreadsheets_width_takes_no_memory(tmp_path):
    rows = ["time,action", *(f"{n},a" for n in range(500))]
    (tmp_path / "a.csv.gz").write_bytes(
        gzip.compress("".join(row + "," * 16382 + "\n" for row in rows).encode(), 1)
    )
    tracemalloc.start()
    try:
        assert len(list(read_events(str(tmp_path / "a.csv.gz")))) == 500
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


def test_a_stray_full_stop_makes_no_new_action_or_kind(read_table, caplog):
    caplog.set_level(logging.INFO)
    assert list_names(read_table("t,action\n1,take.\n2,take")) == ["take", "take"]
    assert [e.stream for e in read_table("t,id,x,y,kind\n0,1,2,3,person.\n0,2,4,5,kid")] == ["a:1"]
    assert "['kid'] are objects" in caplog.text
