from cmath import rect
from itertools import groupby
from math import radians
from random import Random

import pytest

from adapters.tracks.movements import MovementDetector


def generate_positions(legs, rate):
    """Each leg is seconds, speed, and degrees turned over its course."""
    t, point, heading = 0.0, 0j, 20.0
    yield t, point
    for seconds, speed, turn in legs:
        for _ in range(count := round(seconds * rate)):
            heading += turn / count
            t, point = t + 1 / rate, point + rect(speed / rate, radians(heading))
            yield t, point


def detect_actions(legs, rate=10, jitter=0.0, dropped=0.0, seed=0):
    random = Random(seed)
    (t, first), *rest = [
        (t, point + complex(random.gauss(0, jitter), random.gauss(0, jitter)))
        for t, point in generate_positions(legs, rate)
        if random.random() >= dropped
    ]
    detector = MovementDetector(t, first)
    return [(t, action) for t, point in rest if (action := detector.observe_position(t, point))]


def detect_sequence(*args, **options):
    return [name for name, _ in groupby(action for _, action in detect_actions(*args, **options))]


AHEAD = (4, 1.3, 0)
SCENARIOS = {
    "left": ([AHEAD, (0.8, 1.1, 90), AHEAD], ["start", "straight", "left", "straight"]),
    "right": ([AHEAD, (0.8, 1.1, -60), AHEAD], ["start", "straight", "right", "straight"]),
    "about": ([AHEAD, (0.8, 0.6, 180), AHEAD], ["start", "straight", "turn_around", "straight"]),
    "pause": ([AHEAD, (4, 0, 0), AHEAD], ["start", "straight", "stop", "start", "straight"]),
    "back": ([AHEAD, (4, 0, 180), AHEAD], ["start", "straight", "stop", "start", "turn_around", "straight"]),
    "bend": ([AHEAD, (20, 1.3, 60)], ["start", "straight"]),
    "still": ([(30, 0, 0)], ["stop"]),
}


@pytest.mark.parametrize("rate", [2.5, 10, 30])
@pytest.mark.parametrize("name", SCENARIOS)
def test_a_walk_gives_the_same_actions_at_any_frame_rate(name, rate):
    legs, expected = SCENARIOS[name]
    assert detect_sequence(legs, rate) == expected


@pytest.mark.parametrize("jitter", [0.05, 0.1])
@pytest.mark.parametrize("name", SCENARIOS)
def test_jitter_and_dropped_frames_seldom_change_the_sequence(name, jitter):
    legs, expected = SCENARIOS[name]
    assert sum(detect_sequence(legs, 10, jitter, 0.2, seed) == expected for seed in range(40)) >= 34


def test_straight_comes_once_a_second():
    times = [t for t, action in detect_actions([(10, 1.3, 0)]) if action == "straight"]
    assert times == pytest.approx([times[0] + n for n in range(9)])


def test_a_turn_is_classified_within_a_second_of_its_end():
    assert 4 < next(t for t, action in detect_actions(SCENARIOS["left"][0]) if action == "left") <= 5.8


def test_a_track_that_jumps_to_someone_else_makes_no_turn():
    detector = MovementDetector(0, 0j)
    detected = [
        detector.observe_position(n / 10, n * 0.13 if n < 40 else 20j - n * 0.13) for n in range(1, 80)
    ]
    assert set(detected) == {None, "start", "straight"}
