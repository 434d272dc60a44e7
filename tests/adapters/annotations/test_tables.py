import json

import pytest

from adapters.recordings import ReadOptions, read_events
from rules.errors import UserError
from rules.events import Action, End, Label, Signals

START_TIME = 1711353600.0  # 2024-03-25 08:00 UTC


@pytest.fixture
def read_table(tmp_path):
    def read_table(text, name="day.csv", **options):
        (tmp_path / name).write_bytes(text.encode())
        return list(read_events(str(tmp_path / name), None, ReadOptions(**options)))

    return read_table


def build_table(first, second, header="t,action,object", row="{},{},cup"):
    return "\n".join([header, row.format(first, "pick_up"), row.format(second, "put"), ""])


EXPECTED_EVENTS = [
    Action("day", START_TIME + 0.5, "pick_up", ("cup",)),
    Action("day", START_TIME + 90, "put", ("cup",)),
]
TABLE_VARIANTS = {
    "unix": build_table(START_TIME + 0.5, START_TIME + 90),
    "milliseconds": build_table(1711353600500, 1711353690000),
    "nanoseconds": build_table(1711353600500000000, 1711353690000000000),
    "iso": build_table("2024-03-25T09:00:00.5+01:00", "2024-03-25 08:01:30"),
    "day first": build_table("25/03/2024 08:00:00.5", "25/03/2024 08:01:30"),
    "month first": build_table("3/25/24 8:00:00.5 AM", "3/25/24 8:01:30 AM"),
    "month names": build_table("25-mar-2024 08:00:00.500", "Mon Mar 25 16:01:30 GMT+08:00 2024"),
    "date apart": build_table("25.03.2024,8:00:00.5", "25.03.2024,8:01:30", "Date,Time,Action,Object"),
    "spreadsheet dates": build_table(
        45376 + 28800.5 / 86400, 45376 + 28890 / 86400, "time (days),action,object"
    ),
    "decimal commas": build_table("1711353600,5", "1.711.353.690,0", "t;action;object", "{};{};cup"),
    "quoted commas": build_table('"1711353600,5"', '"1,711,353,690"'),
    "units in cells": build_table("1711353600.5 s", "1711353690000ms"),
    "tabs": build_table(START_TIME + 0.5, START_TIME + 90, "START TIME\tVerb\tNoun\t", " {} \t{}\tcup\t"),
    "titles": "\ufeffsep=,\r\nMy log,,\r\n,,\r\n"
    + build_table(START_TIME + 0.5, START_TIME + 90).replace("\n", "\r\n,,\r\n\r\n"),
    "out of order": f"t,action,args\n{START_TIME + 90},PUT,['cup']\n{START_TIME + 0.5},Pick Up,cup",
    "calls": f"t,action\n{START_TIME + 0.5},PickUp(cup)\nt,action\n{START_TIME + 90},put(cup)",
}


@pytest.mark.parametrize("name", TABLE_VARIANTS)
def test_table_variants_give_the_same_events(read_table, name):
    assert read_table(TABLE_VARIANTS[name]) == EXPECTED_EVENTS


@pytest.mark.parametrize(
    ("text", "cause", "units", "times"),
    [
        (
            build_table("01/02/1970 00:00", "01/02/1970 00:01"),
            "t=dmy or --unit t=mdy",
            {"t": "mdy"},
            [86400, 86460],
        ),
        (build_table("01:30", "02:00"), "t=h:mm or --unit t=m:ss", {"t": "m:ss"}, [90, 120]),
        (build_table("23:59:50", "00:00:05"), "t=clock if a new day", {"t": "clock"}, [86390, 86405]),
        (build_table("02:00:00", "00:00:05"), "t=elapsed if the rows", {"t": "elapsed"}, [5, 7200]),
        (build_table('"1,500"', '"2,500"'), "decimal=comma", {"decimal": "point"}, [1500, 2500]),
        (
            build_table(45376.5, 45376.53125),
            "--unit t=days",
            {"t": "days"},
            [START_TIME + 14400, START_TIME + 17100],
        ),
        (build_table(25, 50, "frame,action,object"), "--unit t=25fps", {"t": "25fps"}, [1, 2]),
    ],
    ids=range(7),
)
def test_ambiguous_values_are_rejected_until_the_option_is_given(read_table, text, cause, units, times):
    with pytest.raises(UserError, match=rf"day.csv:\d: .*{cause}"):
        read_table(text)
    assert [event.t for event in read_table(text, units=units)] == times


def test_a_later_row_disambiguates_an_earlier_one(read_table):
    assert [e.t for e in read_table(build_table("02/01/1970 00:00", "13/01/1970 00:00"))] == [
        86400,
        12 * 86400,
    ]
    assert [e.t for e in read_table(build_table('"1,500"', '"2,5"'))] == [1.5, 2.5]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (build_table(1, "noon"), ":3: 'noon' is not a time"),
        (build_table(1, "2024-03-25 8 am +50:00"), ":3: .* is not a time"),
        (build_table(1, "March 2024"), ":3: .* is not a time"),
        (build_table(1, "25 Mar 2024 08:00 CST"), ":3: the zone CST"),
        (build_table(1, "1.71135E+12"), ":3: a spreadsheet has rounded"),
        (build_table(1, ""), ":3: the row has no time"),
        ("t,action\n1,a\n2,", ":3: the row names no action"),
        ("t,action\n1,a,b", ":2: the row has 3 cells"),
        ("t,action,p\n1,a,90", ":2: .*--unit p=%"),
        ("t,end,action\n5,4,a", ":2: the row ends before"),
        ("t,intention\n5,tea", ":2: .*needs an end"),
        ("t,user,action\n1,ann,a\n2,,b", ":3: 'user' is blank"),
        ("t,action,Action\n1,a,b", ":1: .*could each be the action"),
        ("t,action\n", ":1: the table has no rows"),
        ("Zeit,Tat\n1,a", ": .*--column action=HEADER"),
    ],
)
def test_errors_name_the_line_and_cause(read_table, text, cause):
    with pytest.raises(UserError, match=f"day.csv{cause}"):
        read_table(text)


def test_column_options_assign_roles_and_unread_columns_are_logged(read_table, caplog):
    columns = {"t": "zeit", "action": "Tat", "args": "Wohin,Was", "stream": "Wer", "p": "Güte"}
    events = read_table("Zeit;Wer;Tat;Was;Wohin;Güte;Notiz\n1;Ann;put;Tasse;Tisch;90 %;x", columns=columns)
    assert events == [Action("Ann", 1, "put", ("Tisch", "Tasse"), 0.9)]
    assert "not read: 'Notiz'" in caplog.text


def test_stream_columns_are_joined_and_an_id_column_is_ignored(read_table):
    events = read_table("id,person,session,t,action\n1,ann,1,0,a\n1,ann,2,0,a")
    assert events == [Action("ann.1", 0, "a"), Action("ann.2", 0, "a")]


def test_the_case_option_merges_or_keeps_spellings(read_table):
    text = "t,person,action\n1,ANN,a\n2,ann,a\n3,ann,a"
    with pytest.raises(UserError, match="'ann' is also written 'ANN'"):
        read_table(text)
    assert [e.stream for e in read_table(text, units={"case": "ignore"})] == ["ann"] * 3
    assert [e.stream for e in read_table(text, units={"case": "keep"})] == ["ANN", "ann", "ann"]


def test_intention_runs_become_labels_split_at_long_gaps(read_table):
    rows = ["0,a,Tea", "1,b,tea", "2,c,tea", "5000,a,tea", "5001,b,tea", "5002,c,", "5003,a,soup"]
    labels = [e for e in read_table("\n".join(["t,action,goal", *rows])) if isinstance(e, Label)]
    assert labels == [
        Label("day", 0, 2, "tea"),
        Label("day", 5000, 5001, "tea"),
        Label("day", 5003, 5003, "soup"),
    ]


def test_a_row_with_no_action_is_a_label(read_table):
    events = read_table("start,duration (min),action,intention\n0,2,,Make Tea\n30,0.5,boil,")
    assert events == [Label("day", 0, 120, "make_tea"), Action("day", 30, "boil", until=60)]


def test_a_reverse_ordered_log_keeps_the_order_of_equal_times(read_table):
    assert [e.action for e in read_table("t,action\n2,c\n1,b\n1,a")] == ["a", "b", "c"]


def test_epic_kitchens_class_names_come_from_adjacent_files(read_table, tmp_path, caplog):
    text = (
        "participant_id,video_id,start_timestamp,stop_timestamp,verb,verb_class,noun,noun_class\n"
        "P1,P1_2,00:01:04.37,00:01:06.17,pick-up,0,plank,7\n"
    )
    assert read_table(text) == [Action("P1_2", 64.37, "pick_up", ("plank",))]
    assert "EPIC_100_verb_classes.csv" in caplog.text
    (tmp_path / "EPIC_100_verb_classes.csv").write_text("id,key\n0,take\n")
    (tmp_path / "EPIC_100_noun_classes.csv").write_text("id,key\n7,board:chopping\n")
    assert read_table(text) == [Action("P1_2", 64.37, "take", ("board_chopping",))]


@pytest.mark.parametrize("indent", [None, 2])
def test_video_segments_are_sorted_selected_and_renamed(read_table, indent):
    segments = [{"label": "BasketballShot", "segment": [5, 4]}, {"label": "Run", "segment": [1.5, 9]}]
    text = json.dumps({"version": "1", "database": {"v": {"annotations": segments}}}, indent=indent)
    assert read_table(text, "a.json") == [Action("v", 1.5, "run"), Action("v", 5, "basketball_shot")]
    assert read_table(text, "a.json", columns={"shot": "BasketballShot"}) == [Action("v", 5, "shot")]


def test_home_assistant_history_gives_changes_only(read_table):
    door = ["off", "on", "unavailable", "on", "off"]
    rows = [f"binary_sensor.door,{state},1970-01-01T00:00:0{t}.000Z" for t, state in enumerate(door)]
    rows += ["light.hall,on,1970-01-01T00:00:02.000Z", "sensor.power,1.5,1970-01-01T00:00:00.000Z"]
    assert read_table("\n".join(["entity_id,state,last_changed", *rows])) == [
        Signals("day", 0, {"power": 1.5}),
        Action("day", 1, "door_on"),
        Action("day", 2, "light_hall_on"),
        Action("day", 4, "door_off"),
    ]


@pytest.mark.parametrize(
    ("text", "t"),
    [
        ("Device Time,Speed (OBD)(km/h),Load(%)\n25-mar-2024 08:00:00.5,36,-", START_TIME + 0.5),
        ("Time,Vehicle Speed Sensor [km/h]\n23:59:59.9,0\n00:00:00.5,36", 86400.5),
        ("TIME;SPEED;MAF\n1711353600500;36km/h;24,7g/s", START_TIME + 0.5),
        ('"SECONDS";"PID";"VALUE";"UNITS"\n"1";"RPM";"900";"rpm"\n"1.5";"Vehicle speed";"36";"km/h"', 1.5),
    ],
)
def test_obd_app_logs_need_no_options(read_table, text, t):
    last = read_table(text)[-1]
    assert (last.t, last.signals["speed"]) == (t, pytest.approx(10))


def test_engine_run_time_may_be_corrupt_or_reset(read_table, caplog):
    text = "ENGINE_RUNTIME;SPEED\n00:07:40;0km/h\n;0km/h\n1:60E8;0km/h\n00:00:00;0km/h"
    events = read_table(text, columns={"t": "engine_runtime"})
    assert [(type(event), event.t) for event in events] == [(Signals, 460), (End, 460), (Signals, 0)]
    assert "2 rows have no readable time" in caplog.text


def test_a_workbook_is_rejected_with_advice(read_table):
    with pytest.raises(UserError, match="save its sheet as CSV"):
        read_table("PK", "day.xls")
