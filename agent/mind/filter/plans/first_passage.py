"""First-passage probabilities of a semi-Markov chain, by backward induction on a grid of times.

Values are linear between grid points, and the time to the next action is integrated exactly against them. So a grid
cell may be much wider than the gap between actions.
"""

import math
from typing import NamedTuple

import numpy as np

from agent.mind.filter.primitives import Array, entry_point

# The columns of a value: the probability that the target occurs in the window; the first two moments of its delay
# from the window's start, times that probability; and the probability that it occurs before the window's end.
IN_WINDOW, DELAY, SQUARED_DELAY, PENDING = range(4)
COLUMN_COUNT = 4

TRANSITION = np.dtype(
    [("source", int), ("target", int), ("tempo", int), ("edge", int), ("p", float), ("continuation_p", float)]
)

_MAX_SWEEPS = 500
_TOLERANCE = 1e-7
_MIN_SURVIVAL = 1e-9


class ChainArrays(NamedTuple):
    """After an action, the hazard of the next is the node's `action_rates` times a row of `multipliers`."""

    transitions: Array  # of TRANSITION, sorted by source
    first_transitions: Array  # by node, and then the number of transitions
    action_rates: Array
    termination_rates: Array
    multipliers: Array  # by tempo and piece
    piece_ends: Array  # in seconds since the last action


@entry_point
def integrate_hazard(
    grid: Array,
    age: float,
    piece_ends: Array,
    multipliers: Array,
    action_rate: float,
    termination_rate: float,
) -> Array:
    """Return each grid point's weight in the time of the next action, if the last was `age` before `grid[0]`."""
    weights, survival, piece = np.zeros(len(grid)), 1.0, 0
    for cell in range(len(grid) - 1):
        start = grid[cell]
        while start < grid[cell + 1] and survival > _MIN_SURVIVAL:
            while grid[0] + piece_ends[piece] - age <= start:
                piece += 1
            end = min(grid[0] + piece_ends[piece] - age, grid[cell + 1])
            hazard = action_rate * multipliers[piece]
            exponent = (hazard + termination_rate) * (end - start)
            exit_p = -math.expm1(-exponent)
            mass = survival * exit_p * hazard / max(hazard + termination_rate, 1e-300)
            mean_fraction = 1 / exponent - (1 - exit_p) / exit_p if exponent > 1e-4 else 0.5
            upper = (start - grid[cell] + mean_fraction * (end - start)) / (grid[cell + 1] - grid[cell])
            weights[cell] += mass * (1 - upper)
            weights[cell + 1] += mass * upper
            survival *= 1 - exit_p
            start = end
    return weights


@entry_point
def solve_first_passage(chain: ChainArrays, is_target: Array, grid: Array, window_start: int) -> Array:
    """Return the value, by node and grid point, given that an action occurs then.

    `is_target` marks transitions. The window is `grid[window_start:]`.
    """
    node_count, tempo_count = len(chain.action_rates), len(chain.multipliers)
    values = np.zeros((node_count, len(grid), COLUMN_COUNT))
    own_weights = np.zeros((node_count, tempo_count))
    for point in range(len(grid) - 1, -1, -1):
        later = np.zeros((node_count, tempo_count, COLUMN_COUNT))
        for node in range(node_count):
            for tempo in range(tempo_count):
                weights = integrate_hazard(
                    grid[point:],
                    0.0,
                    chain.piece_ends,
                    chain.multipliers[tempo],
                    chain.action_rates[node],
                    chain.termination_rates[node],
                )
                own_weights[node, tempo] = weights[0]
                for offset in range(1, len(weights)):
                    for column in range(COLUMN_COUNT):
                        later[node, tempo, column] += weights[offset] * values[node, point + offset, column]
        delay = grid[point] - grid[window_start]
        for column in range(COLUMN_COUNT):
            reward = delay if column == DELAY else delay * delay if column == SQUARED_DELAY else 1.0
            is_absorbing = column == PENDING or point >= window_start
            # Gauss-Seidel sweeps. Self-loops are solved exactly, so only longer cycles need many.
            for _ in range(_MAX_SWEEPS):
                has_converged = True
                for node in range(node_count - 1, -1, -1):
                    total = loop_p = 0.0
                    for index in range(chain.first_transitions[node], chain.first_transitions[node + 1]):
                        transition = chain.transitions[index]
                        target, tempo = transition.target, transition.tempo
                        p = transition.p * transition.continuation_p
                        if is_absorbing and is_target[index]:
                            total += transition.p * reward
                            continue
                        total += p * later[target, tempo, column]
                        if target == node:
                            loop_p += p * own_weights[node, tempo]
                        else:
                            total += p * own_weights[target, tempo] * values[target, point, column]
                    value = total / max(1 - loop_p, 1e-300)
                    has_converged &= abs(value - values[node, point, column]) <= _TOLERANCE * value
                    values[node, point, column] = value
                if has_converged:
                    break
    return values
