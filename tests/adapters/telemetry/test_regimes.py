from itertools import pairwise
from random import Random

import pytest

from adapters.telemetry.regimes import RegimeDetector

TRIP = [(0, "stand"), (20, "free_accelerate"), (40, "cruise"), (60, "free_decelerate"), (80, "stand")]


def get_trip_speed(t):
    return 1.1 * max(0.0, min(t - 20, 20, 80 - t))


def list_times(rate, seconds=100):
    return [tick / rate for tick in range(int(seconds * rate))]


def detect_regimes(samples):
    """Return (onset, regime, reported_at) for each change."""
    detector = RegimeDetector()
    return [(*change, sample[0]) for sample in samples if (change := detector.update_regime(*sample))]


def detect_regime_names(samples):
    return [regime for _, regime, _ in detect_regimes(samples)]


def assert_is_trip(samples, tolerance):
    changes = detect_regimes(samples)
    assert [regime for _, regime, _ in changes] == [regime for _, regime in TRIP]
    assert [onset for onset, _, _ in changes] == pytest.approx([onset for onset, _ in TRIP], abs=tolerance)


def round_to_kmh(speed):
    return round(speed * 3.6) / 3.6


@pytest.mark.parametrize("rate", [0.2, 0.5, 1, 2, 10, 50])
def test_regimes_and_onsets_are_detected_at_any_rate(rate):
    assert_is_trip([(t, get_trip_speed(t)) for t in list_times(rate)], tolerance=0.5)


@pytest.mark.parametrize("rate", [0.2, 1, 10, 50])
def test_whole_kmh_give_the_same_trip(rate):
    assert_is_trip([(t, round_to_kmh(get_trip_speed(t))) for t in list_times(rate)], tolerance=1.0)


def test_a_logger_that_repeats_each_speed_for_a_second_gives_the_same_trip():
    assert_is_trip([(t, round_to_kmh(get_trip_speed(int(t)))) for t in list_times(10)], tolerance=1.0)


@pytest.mark.parametrize("seed", range(5))
def test_jitter_and_lost_samples_give_the_same_trip(seed):
    random = Random(seed)
    kept = [t + random.uniform(0, 0.05) for t in list_times(10) if random.random() > 0.3 and not 28 < t < 33]
    assert_is_trip([(t, get_trip_speed(t)) for t in kept], tolerance=1.0)


def test_changes_are_reported_within_a_second_at_10_hz():
    changes = detect_regimes((t, get_trip_speed(t)) for t in list_times(10))
    assert all(
        0 <= reported_at - truth < 1
        for (_, _, reported_at), (truth, _) in zip(changes[1:], TRIP[1:], strict=True)
    )


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("rate", [1, 10, 50])
def test_oscillation_between_two_rounded_speeds_is_steady(rate, seed):
    random = Random(seed)
    assert detect_regime_names((t, random.choice((50, 51)) / 3.6) for t in list_times(rate)) == ["cruise"]


@pytest.mark.parametrize("rate", [10, 50])
def test_noise_once_learned_makes_no_actions(rate):
    random = Random(0)
    changes = detect_regimes((t, 20 + random.gauss(0, 0.1)) for t in list_times(rate, 300))
    assert changes[-1][1] == "cruise"
    assert changes[-1][0] < 10


def test_one_glitch_is_neither_an_action_nor_hard_braking():
    detector, regimes, accelerations = RegimeDetector(), [], []
    for t in list_times(10, 20):
        regimes.append(detector.update_regime(t, 0.0 if t == 10 else 20 + 0.01 * t))
        accelerations.append(detector.estimator.acceleration or 0.0)
    assert [change[1] for change in regimes if change] == ["cruise"]
    assert max(map(abs, accelerations)) < 0.5


def test_nothing_is_inferred_across_a_long_dropout():
    assert detect_regime_names(
        [(t, 5.0) for t in list_times(10, 5)] + [(25 + t, 30.0) for t in list_times(10, 5)]
    ) == ["cruise"]


@pytest.mark.parametrize(
    ("slope", "gap", "regime"),
    [
        (1, 15, "accelerate"),
        (0.2, 15, "follow"),
        (-1, 15, "decelerate"),
        (1, 90, "free_accelerate"),
        (-0.2, 90, "cruise"),
        (-1, None, "free_decelerate"),
    ],
)
def test_a_near_leader_makes_it_following(slope, gap, regime):
    assert detect_regime_names((t, 15 + slope * t, gap) for t in list_times(10, 5)) == [regime]


def test_closing_speed_extends_the_following_distance():
    assert detect_regime_names((t, 15, 40, 15) for t in list_times(10, 3)) == ["cruise"]
    assert detect_regime_names((t, 15, 40, 5) for t in list_times(10, 3)) == ["follow"]


def test_a_short_radar_dropout_keeps_the_leader_and_a_long_one_does_not():
    changes = detect_regimes((t, 15, None if 5 < t < 6.5 or t > 10 else 20) for t in list_times(10, 15))
    assert [regime for _, regime, _ in changes] == ["follow", "cruise"]
    assert 10 < changes[1][0] < 11.5


@pytest.mark.parametrize("seed", range(20))
def test_actions_are_in_order_never_ahead_and_never_repeated(seed):
    random, t, speed, samples = Random(seed), 1.7e9, 5.0, []
    for _ in range(1000):
        t += random.choice((0, 0.001, 0.02, 0.1, 0.1, 0.1, 1, 5, 20))
        speed = max(0.0, speed + random.choice((0, 0, 0.1, 0.28, 3)) * random.choice((-1, 1)))
        samples.append((t, speed, random.choice((None, 5, 80))))
    changes = detect_regimes(samples)
    assert len(changes) > 20
    assert all(onset <= reported_at for onset, _, reported_at in changes)
    assert all(a[0] <= b[0] and a[1] != b[1] for a, b in pairwise(changes))
