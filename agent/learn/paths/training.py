"""Trains the path network by annealed winner-takes-all: each example updates its closest paths."""

from collections.abc import Callable
from math import cos, pi
from typing import NamedTuple

import numpy as np
import torch

from agent.learn.paths.windows import Windows, degrade_tracks, find_next_movements
from agent.mind.paths.features import compute_network_inputs
from agent.mind.paths.network import NetworkForecaster, compute_layer_sizes, forward
from agent.mind.paths.situations import MISSING_POINT, FloatArray, Shape, Situations

_BATCH_SIZE = 256
_BATCH_GROUP = 8  # batches prepared together, to amortize NumPy's overhead
_MIRRORED = {"left": "right", "right": "left"}
_WARM_UP, _ANNEALING = 0.03, 0.5  # fractions of the training steps


class Training(NamedTuple):
    steps: int = 8000
    width: int = 128
    rate: float = 6e-3
    decay: float = 0.4
    log_scale: float = 0.3  # the standard deviation of an example's random log scale
    reverse: float = 0.5  # the fraction of examples reversed in time, without their neighbours
    noise: float = 0.1  # the maximum added jitter, in metres
    degraded: float = 0.1  # the fraction of examples with jitter; likewise with gaps, and with a short past
    conditioned: float = 0.2  # the fraction of examples that have conditions
    final: float = 0.5  # the loss weight of the best end point, relative to the best path
    likeliest: float = 0.05  # the loss weight of the most likely path
    seed: int = 0


_DEFAULTS = Training()


def train_paths(
    windows: Windows,
    shape: Shape,
    training: Training = _DEFAULTS,
    outcomes: FloatArray | None = None,
    progress: Callable[[], None] = lambda: None,
) -> NetworkForecaster:
    """`outcomes` is one-hot over `shape.conditions`; by default, each window's next movement."""
    rng = np.random.default_rng(training.seed)
    outcomes = find_next_movements(windows, shape) if outcomes is None else outcomes
    parameters = _init_parameters(shape, training.width, rng)
    optimizer = torch.optim.AdamW(parameters.values(), weight_decay=training.decay, fused=True)
    for step in range(training.steps):
        if (part := step % _BATCH_GROUP) == 0:
            batches = _sample_examples(windows, outcomes, shape, training, rng)
        own, others, attention, *truth = (x[part * _BATCH_SIZE : (part + 1) * _BATCH_SIZE] for x in batches)
        done = step / training.steps
        optimizer.param_groups[0]["lr"] = training.rate * min(done / _WARM_UP, (1 + cos(pi * done)) / 2)
        loss = _compute_loss(*forward(parameters, own, others, attention), truth, done, training)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(parameters.values(), 1.0, foreach=True)
        optimizer.step()
        progress()
    return NetworkForecaster(shape, {name: x.detach().numpy() for name, x in parameters.items()})


def _init_parameters(shape: Shape, width: int, rng: np.random.Generator) -> dict[str, torch.Tensor]:
    arrays = {}
    for name, (inputs, outputs) in compute_layer_sizes(shape, width).items():
        gain = 0.1 if name in ("steps", "odds") else 1.0
        arrays[f"{name}.weight"] = rng.normal(0, gain / inputs**0.5, (inputs, outputs))
        arrays[f"{name}.bias"] = np.zeros(outputs)
    spread = rng.normal(0, 0.2, (shape.paths, 1, 2))
    arrays["steps.bias"] = np.repeat(spread, shape.future, axis=1).ravel()
    return {name: torch.tensor(x, dtype=torch.float32, requires_grad=True) for name, x in arrays.items()}


def _compute_loss(
    steps: torch.Tensor, logits: torch.Tensor, truth: list[torch.Tensor], done: float, training: Training
) -> torch.Tensor:
    """Select the winners without gradients, since the other paths receive none."""
    target, size, noise_draws = truth
    with torch.no_grad():
        distance = _compute_distances(steps, target)
        ade = distance.mean(dim=2)
        # Early in training the winner is randomized among close paths, so that every head is trained.
        temperature = 0.5 * max(1 - done / _ANNEALING, 0)
        perturbation = noise_draws**temperature
        best_path, best_end = (ade * perturbation).argmin(1), (distance[..., -1] * perturbation).argmin(1)
        chosen = torch.stack([best_path, best_end, logits.argmax(1)], 1)
    distance = (
        _compute_distances(steps[torch.arange(len(steps))[:, None], chosen], target) * size[:, None, None]
    )
    error = distance[:, 0].mean() + training.final * distance[:, 1, -1].mean()
    error = error + training.likeliest * distance[:, 2].mean()
    return error + 0.05 * torch.nn.functional.cross_entropy(logits, ade.argmin(1))


def _compute_distances(steps: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    offset = steps.cumsum(dim=2) - target[:, None]
    return (offset[..., 0].square() + offset[..., 1].square() + 1e-6).sqrt()


def _sample_examples(
    windows: Windows, outcomes: FloatArray, shape: Shape, training: Training, rng: np.random.Generator
) -> list[torch.Tensor]:
    rows = rng.integers(len(outcomes), size=_BATCH_SIZE * _BATCH_GROUP)
    (situations, future), outcome = _augment_windows(
        windows.select_rows(rows), outcomes[rows], shape, training, rng
    )
    features = compute_network_inputs(
        _degrade_examples(situations, training, rng), _sample_conditions(outcome, training, rng), shape
    )
    target = ((future - features.drift) / features.unit[:, None]).astype(np.complex64)
    size = np.abs(features.unit).astype(np.float32) / shape.step / 3
    noise_draws = rng.standard_exponential((len(rows), shape.paths), np.float32)
    arrays = (*features[:3], target[..., None].view(np.float32), size, noise_draws)
    return [torch.from_numpy(x) for x in arrays]


def _augment_windows(
    windows: Windows, outcome: FloatArray, shape: Shape, training: Training, rng: np.random.Generator
) -> tuple[Windows, FloatArray]:
    """Randomly mirror, scale and reverse the examples. Modifies its arguments."""
    (past, others, is_person), future = windows
    count = len(past)
    track = np.hstack([past, future])
    backwards = rng.random(count) < training.reverse
    track[backwards], others[backwards], outcome[backwards] = track[backwards, ::-1], MISSING_POINT, 0
    centre = complex(*shape.centre or (0, 0))
    scale = np.exp(rng.normal(0, training.log_scale, (count, 1)))
    track, others = (track - centre) * scale, (others - centre) * scale[..., None]
    mirrored = rng.random(count) < 0.5
    track[mirrored], others[mirrored] = track[mirrored].conj(), others[mirrored].conj()
    names = shape.conditions
    opposite = [names.index(_MIRRORED[x] if _MIRRORED.get(x) in names else x) for x in names]
    outcome[mirrored] = outcome[mirrored][:, opposite]
    past, future = np.hsplit(track + centre, [shape.past])
    return Windows(Situations(past, others + centre, is_person), future), outcome


def _degrade_examples(situations: Situations, training: Training, rng: np.random.Generator) -> Situations:
    """Add jitter, gaps or a truncated past to some examples, as in live tracks."""
    past, others, _ = situations
    noisy, gapped, truncated = (np.flatnonzero(rng.random(len(past)) < training.degraded) for _ in range(3))
    noise = training.noise * rng.random(len(noisy), np.float32)
    past[noisy], others[noisy], _ = degrade_tracks(situations.select_rows(noisy), rng, noise=noise)
    past[gapped], others[gapped], _ = degrade_tracks(situations.select_rows(gapped), rng, dropped=0.3)
    truncated = truncated[::2]
    missing = np.arange(past.shape[1]) < rng.integers(1, past.shape[1], (len(truncated), 1))
    past[truncated] = np.where(missing, MISSING_POINT, past[truncated])
    return situations


def _sample_conditions(outcome: FloatArray, training: Training, rng: np.random.Generator) -> FloatArray:
    """Return calibrated beliefs: the true outcome with the stated confidence, else another example's."""
    count = len(outcome)
    confidence = np.minimum(1.3 * rng.random((count, 1)), 1)
    claimed = np.where(rng.random((count, 1)) < confidence, outcome, rng.permutation(outcome))
    belief = confidence * claimed + (1 - confidence) * outcome.mean(axis=0)
    conditions: FloatArray = (belief * (rng.random((count, 1)) < training.conditioned)).astype(np.float32)
    return conditions
