import json
from itertools import count, islice

import pytest

from adapters.options import ReadOptions
from adapters.telemetry.live import TelemetryFeed
from adapters.telemetry.table import read_telemetry
from rules.errors import UserError
from rules.events import Action, End, Signals

LYFT_HEADER = "id,x_lead,v_lead,a_lead,x_follow,v_follow,a_follow,timestamps\n"


def read_table(text, **options):
    return list(read_telemetry(text.splitlines(keepends=True), "trips/run.csv.gz", ReadOptions(**options)))


def get_measurements(event):
    return (event.t, *(event.signals[name] for name in ("speed", "gap", "lead_speed")))


def test_a_table_gives_the_same_events_as_a_live_feed():
    samples = [{"t": tick / 10, "speed": 20 - tick / 5, "gap": 15, "brake": True} for tick in range(30)]
    events = read_table(
        "t,speed,gap,brake\n" + "".join(",".join(map(str, s.values())) + "\n" for s in samples)
    )
    assert events == TelemetryFeed("run").feed(json.dumps(samples).encode(), 0.0)
    assert [event.action for event in events if isinstance(event, Action)] == ["decelerate"]


@pytest.mark.parametrize(
    "text",
    [
        "Time (s),Speed (km/h),Gap (m),Lead Speed (km/h)\n1.5,36,30.48,18",
        "time_ms,speed_kmh,spacing_cm,v_lead\n1500,36,3048,18",
        "timestamp,Vehicle Speed Sensor [km/h],range [ft],lead_speed_m_s\n1970-01-01T00:00:01.5Z,36,100,5",
        "Time (UTC),Speed (OBD)(km/h),gap,leadSpeed\n1.5,36,30.48,18",
        "\ufeffT;SPEED;GAP;LEAD_SPEED\r\n\r\n1,5;10;30,48;5\r\n;;;\r\n",
        'Morning run\n\nt\tspeed\tgap\tlead_speed\t\n"1.5"\t 10 \t30.48\t5\t\n',
    ],
)
def test_header_unit_and_separator_variants_give_the_same_event(text):
    (event,) = read_table(text)
    assert get_measurements(event) == pytest.approx((1.5, 10, 30.48, 5))


def test_options_name_columns_and_units():
    columns = {"t": "Zeit", "speed": "tempo", "stream": "Wagen", "brake": "Bremse"}
    (event,) = read_table(
        "Zeit,Tempo,Wagen,Bremse,rpm\n500,10,van,on,9", columns=columns, units={"t": "ms", "speed": "mph"}
    )
    assert (event.stream, event.t, event.signals["brake"]) == ("van", 0.5, 1)
    assert event.signals["speed"] == pytest.approx(4.4704)
    assert "rpm" not in event.signals


def test_streams_may_interleave():
    events = read_table(
        "vehicle,t,speed\n" + "".join(f"a,{t},{2 * t}\nb,{t},{20 - 2 * t}\n" for t in range(5))
    )
    actions = [(event.stream, event.action) for event in events if isinstance(event, Action)]
    assert actions == [("a", "free_accelerate"), ("b", "free_decelerate")]


def test_blank_cells_are_missing_values():
    first, second = read_table("t,speed,gap,brake,note\n0,10,,,wet\n1,,9,1,\n2,,,,")
    assert first.signals == {"speed": 10} | dict.fromkeys(("gap", "lead_speed", "headway", "acceleration"))
    assert second.signals == {"brake": 1}


@pytest.mark.parametrize("header", ["", LYFT_HEADER])
def test_lyft_positions_are_centres_and_episodes_end(header):
    first, end, second, _ = read_table(header + "3.0e+00,0,9,0,-24.5,8,0,0\n4.0e+00,0,9,0,-14.5,7,0,0\n")
    assert (first.stream, get_measurements(first), end) == ("3", (0, 8, 20, 9), End("3", 0, True))
    assert (second.stream, get_measurements(second)) == ("4", (0, 7, 10, 9))


def test_ngsim_reads_without_options():
    event, _ = read_table("event,t_s,spacing_m,v_follow_mps,v_rel_mps,v_lead_mps\n7,0.1,19.5,8.5,-2.5,6\n")
    assert (event.stream, get_measurements(event)) == ("7", (0.1, 8.5, 19.5, 6))


def test_dataset_files_may_have_an_extra_column():
    assert read_table("3,0,9,0,-24.5,8,0,0,\n") == read_table("3,0,9,0,-24.5,8,0,0\n")
    assert read_table("note," + LYFT_HEADER + "wet,3,0,9,0,-24.5,8,0,0\n") == read_table(
        "3,0,9,0,-24.5,8,0,0\n"
    )


def test_each_openacc_follower_is_a_stream():
    events = read_table(
        "Date,9,10,2019\nVehicle_order,A,B,C,\nNumber_of_vehicles,11\nACC,0\nDistance_setting,\n"
        "Time,Speed2,E2,Speed3,E3,Speed4,E4,Speed6,E6,IVS2,IVS3\n5,12,0,13,0,14,0,16,0,20,30\n6,12,0,,,14,0,16,0,,\n"
    )
    assert [(event.stream, get_measurements(event)) for event in events if isinstance(event, Signals)] == [
        ("run-3", (5, 13, 20, 12)),
        ("run-4", (5, 14, 30, 13)),
        ("run-4", (6, 14, None, None)),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,speed\n0,30", "1: .*km/h, mph or m/s"),
        ("t,speed\n0,30\n1,90", "3: .*implausible in m/s"),
        ("t,speed (mach)\n0,30", "1: 'mach' is not a unit of speed"),
        ("t,speed (mph),gap\n0,30,9", "1: .*m or ft"),
        ("t,GPS Speed (m/s),velocity (m/s)\n0,3,9", "1: .*could each be the speed"),
        ("title\nt,speed\n0,3\n\n1,fast", "5: 'speed' must be a number"),
        ("t,speed\n0,inf", "2: .*cannot be inf"),
        ("t,speed\nnoon,3", "2: .*not a time"),
        ("t,speed\n2,3\n1,3", "3: time goes back"),
        ("t,speed\n0,3,5", "2: the row has 3 cells"),
        ("t,speed,gap\n0,3", "2: the row has 2 cells"),
        ('t,speed\n0,"3\n1,4\n', "3: unexpected end"),
        ("stream,t,speed\na/b,0,3", "2: .*topic level"),
        ("t,speed\n" + "".join(f"{100 * i},3\n" for i in range(20)), "12: .*milliseconds"),
        ("t,speed\n" + "".join(f"{45365 + i / 86400},3\n" for i in range(20)), "12: .*days"),
        ("1,2,3,4,5,6,7,8\n", "no header"),
        ("", "no header"),
    ],
)
def test_errors_name_the_file_and_line(text, message):
    with pytest.raises(UserError, match=f"^trips/run.csv.gz: ?{message}"):
        read_table(text)


def test_an_infinite_table_is_read_lazily():
    lines = (f"{tick},5\n" if tick else "t,speed\n" for tick in count())
    assert len(list(islice(read_telemetry(lines, "-"), 100))) == 100
