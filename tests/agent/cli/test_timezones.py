from datetime import date, datetime, timedelta
from random import Random
from zoneinfo import ZoneInfo

import pytest

from agent.cli.events import open_recordings
from agent.cli.fit import FitOptions, fit_recordings
from agent.cli.options import ReadArguments
from agent.mind.messages import Intention
from agent.mind.tracker import Tracker
from rules.errors import UserError
from rules.events import Action
from rules.load import parse_model

ZONE = "America/Denver"
STEPS = ("door", "fridge", "drawer")


@pytest.mark.parametrize("has_offsets", [False, True])
def test_a_model_fitted_in_winter_keeps_local_times_in_summer(tmp_path, has_offsets):
    rng, rows = Random(0), ["time,action,intention"]
    for day in range(40):
        for hour, meal, last in (7, "breakfast", "toaster"), (19, "dinner", "oven"):
            time = datetime.fromisoformat(f"{date(2026, 1, 1) + timedelta(day)}T{hour:02}:05")
            for action in (*STEPS, last):
                time += timedelta(seconds=rng.randint(20, 60))
                rows.append(f"{time.replace(tzinfo=ZoneInfo(ZONE) if has_offsets else None)},{action},{meal}")
    (tmp_path / "log.csv").write_text("\n".join(rows))
    output = tmp_path / "m.rules"
    _, contents = fit_recordings(
        [str(tmp_path / "log.csv")], ReadArguments(timezone=ZONE), output, FitOptions()
    )
    tracker = Tracker(parse_model(contents[output].decode()))
    assert tracker.model.settings.timezone == ZONE
    for hour, meal in (7, "breakfast"), (19, "dinner"):
        start = datetime(2026, 7, 1, hour, 10, tzinfo=ZoneInfo(ZONE)).timestamp()
        messages = [
            m for n, name in enumerate(STEPS) for m in tracker.observe(Action(meal, start + 30 * n, name))
        ]
        assert [m.intention for m in messages if isinstance(m, Intention)] == [meal]


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
@pytest.mark.parametrize(
    ("option", "rules", "offset_hours"),
    [
        (None, None, 9),
        (None, "action a.", 9),
        (None, "action a. x2 :: a <- time 07:00 to 08:00.", 0),
        (None, "action a. timezone 'Europe/Paris'.", 1),
        (ZONE, "action a. timezone 'Europe/Paris'.", -7),
    ],
)
def test_the_zone_is_the_options_else_the_models_else_the_machines(
    tmp_path, set_machine_zone, name, option, rules, offset_hours
):
    set_machine_zone("Asia/Tokyo")
    text = (
        "t,action\n1980-01-01 00:00,a" if name.endswith("csv") else '{"t": "1980-01-01 00:00", "action": "a"}'
    )
    (tmp_path / name).write_text(text)
    ((_, events),) = open_recordings(
        [str(tmp_path / name)], ReadArguments(timezone=option), rules and parse_model(rules)
    )
    assert [event.t for event in events] == [315532800 - 3600 * offset_hours]


def test_an_unknown_zone_is_rejected_with_a_name_that_works(tmp_path):
    ((_, events),) = open_recordings([str(tmp_path / "log.csv")], ReadArguments(timezone="denver"))
    with pytest.raises(UserError, match=f"such as {ZONE}"):
        list(events)
