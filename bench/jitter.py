"""Generates streams with timestamp jitter, independently of the tracker and the learners."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from agent.learn.corpus import Episode
from rules.events import Action

Floats = NDArray[np.float64]
Kernel = Callable[[Floats], Floats]

SECONDS, RATE, BASE, WEIGHT, DECAY = 30.0, 0.4, 0.1, 1.5, 1.5


def make_logistic_kernel(soft: float) -> Kernel:
    return lambda gap: (1 + np.tanh(gap / soft / 2)) / 2


def make_gaussian_kernel(soft: float, limit: float = 0.0) -> Kernel:
    return lambda gap: np.exp(-((np.maximum(np.abs(gap) - limit, 0) / soft) ** 2) / 2)


def is_ordered(gap: Floats) -> Floats:
    return (gap > 0).astype(float)


def generate_streams(kernel: Kernel, n: int, seed: int, jitter: float = 0.0) -> list[Episode]:
    """Each pair of `a` and `b` causes `h` events, scaled by `kernel(gap)`. Then `a` and `b` get `jitter`."""
    random, episodes = np.random.default_rng(seed), []
    for stream in map(str, range(n)):
        a, b, h = (random.uniform(0, SECONDS, random.poisson(rate * SECONDS)) for rate in (RATE, RATE, BASE))
        gap, later = (b - a[:, None]).ravel(), np.maximum(b, a[:, None]).ravel()
        causes = np.repeat(later, random.poisson(WEIGHT * DECAY * kernel(gap) * np.exp(-np.abs(gap) / DECAY)))
        h = np.append(h, causes + random.exponential(DECAY, len(causes)))
        a, b = (times + random.normal(0, jitter, len(times)) for times in (a, b))
        events = sorted(
            (t, name) for name, times in zip("abh", (a, b, h), strict=True) for t in times.tolist()
        )
        actions = [Action(stream, t, name) for t, name in events if 0 <= t < SECONDS]
        episodes.append(Episode(stream, [*actions], window=(0.0, SECONDS)))
    return episodes
