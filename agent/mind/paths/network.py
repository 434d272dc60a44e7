"""The learned forecaster: a small residual network with one head for each of the K futures."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from agent.mind.paths.features import compute_network_inputs
from agent.mind.paths.situations import FloatArray, PathForecast, Shape, Situations, build_situations

BLOCKS = 2


def compute_layer_sizes(shape: Shape, width: int) -> dict[str, tuple[int, int]]:
    """Return each layer's input and output width. Its parameters are called NAME.weight and NAME.bias."""
    empty_situation = build_situations(np.zeros((1, shape.past), complex), np.ones(1, bool), np.arange(1), 1)
    features, pair_width = compute_network_inputs(empty_situation, None, shape), width // 4
    return {
        "own": (features.own.shape[-1], width),
        "other": (features.others.shape[-1], pair_width),
        "pair": (pair_width, pair_width),
        "crowd": (pair_width, width),
        **{f"block{block}{half}": (width, width) for block in range(BLOCKS) for half in "ab"},
        "steps": (width, shape.paths * shape.future * 2),
        "odds": (width, shape.paths),
    }


def forward(parameters: Mapping[str, Any], own: Any, others: Any, attention: Any) -> tuple[Any, Any]:
    """Return each path's change of velocity at each step, [N, K, future, 2], and the paths' logits, [N, K].

    It uses only operations common to NumPy and torch, so that training runs the same code.
    """

    def apply_layer(name: str, inputs: Any) -> Any:
        return inputs @ parameters[f"{name}.weight"] + parameters[f"{name}.bias"]

    pairs = apply_layer("pair", apply_layer("other", others).clip(min=0)).clip(min=0)
    state = apply_layer("own", own) + apply_layer("crowd", (attention @ pairs)[:, 0])
    for block in range(BLOCKS):
        state = state + apply_layer(
            f"block{block}b", apply_layer(f"block{block}a", state.clip(min=0)).clip(min=0)
        )
    state = state.clip(min=0)
    logits, steps = apply_layer("odds", state), apply_layer("steps", state)
    return steps.reshape(*logits.shape, steps.shape[1] // logits.shape[1] // 2, 2), logits


class NetworkForecaster:
    def __init__(self, shape: Shape, parameters: dict[str, FloatArray]) -> None:
        self.shape, self.parameters = shape, parameters
        self._threads = ThreadpoolController()

    def forecast(self, situations: Situations, conditions: FloatArray | None = None) -> PathForecast:
        features = compute_network_inputs(situations, conditions, self.shape)
        # BLAS threads spin between frames, which costs far more than these small products.
        with self._threads.limit(limits=1, user_api="blas"):
            steps, logits = forward(self.parameters, features.own, features.others, features.attention)
        order = np.argsort(-logits, axis=1)
        rows = np.arange(len(order))[:, None]
        offsets = steps.view(np.complex64)[rows, order, :, 0].cumsum(axis=2)
        weights = np.exp(logits[rows, order] - logits.max(axis=1, keepdims=True))
        paths = features.drift[:, None] + features.unit[:, None, None] * offsets
        return PathForecast(paths, weights / weights.sum(axis=1, keepdims=True))
