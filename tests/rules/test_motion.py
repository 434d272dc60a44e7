from random import Random

import pytest

from rules.motion import Motion


@pytest.mark.parametrize("jitter", [0.03, 0.1, 0.2])
def test_jitter_is_estimated_and_filtered(jitter):
    random, motion, errors = Random(0), Motion(0, 0j), []
    for t in (n / 10 for n in range(1, 600) if random.random() > 0.2):
        motion.update(t, t * 1.3j + complex(random.gauss(0, jitter), random.gauss(0, jitter)))
        errors.append(abs(motion.velocity - 1.3j))
    assert motion.jitter == pytest.approx(jitter, rel=0.35)
    assert sum(errors) / len(errors) < 0.3


def test_the_heading_is_unknown_until_they_move_and_kept_when_they_stop():
    motion = Motion(0, 0j)
    motion.update(1, 0.01)
    assert motion.heading is None
    for n in range(11, 100):
        motion.update(n / 10, -0.1j * (min(n, 50) - 10))
    assert motion.speed < 0.01
    assert motion.heading == pytest.approx(-1j, abs=0.01)
