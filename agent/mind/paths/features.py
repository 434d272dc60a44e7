"""Computes the network's inputs, in each person's own frame and in units of their step length."""

from typing import NamedTuple, cast

import numpy as np

from agent.mind.paths.situations import FloatArray, Points, Shape, Situations, interpolate_gaps

_SPEED_OFFSET = 0.4  # m/s, added to every speed so that a standing person has a nonzero unit
_PERSONAL_SPACE = 2.0  # m
_SITE_SCALE = 10.0  # m


class NetworkInputs(NamedTuple):
    own: FloatArray  # [N, own]
    others: FloatArray  # [N, M, other]
    attention: FloatArray  # [N, 1, M], each neighbour's pooling weight
    drift: Points  # [N, future], where constant velocity leads
    unit: Points  # [N], rotates and scales a vector from the own frame into the scene's


def compute_network_inputs(
    situations: Situations, conditions: FloatArray | None, shape: Shape
) -> NetworkInputs:
    past = interpolate_gaps(situations.past)
    now, steps = past[:, -1], np.diff(past)
    heading = np.exp(1j * np.angle(steps[:, -1] + 0.5 * steps[:, -2] + 0.01 * (now - past[:, 0])))
    step_length = np.abs(steps[:, -3:]).mean(axis=1) + _SPEED_OFFSET * shape.step
    unit = heading * step_length
    own_steps = steps / unit[:, None]
    vectors = [own_steps, 4 * np.diff(own_steps)]
    if shape.bearings:
        vectors.append(heading[:, None] ** np.array([2, 4]))
    if shape.centre is not None:
        outward = (now - complex(*shape.centre)) / _SITE_SCALE
        vectors.append(np.stack([outward / heading, outward.real / heading, outward, heading], axis=1))
    if conditions is None:
        conditions = np.zeros((len(now), len(shape.conditions)), np.float32)
    scalars = [
        np.log(step_length / shape.step),
        np.isnan(situations.past).mean(axis=1),
        np.log(np.abs(np.diff(own_steps)) + 0.02) / 2 + 1,
        conditions,
    ]
    own = np.column_stack([_split_complex(np.concatenate(vectors, axis=1)), *scalars]).astype(np.float32)
    others, attention = _compute_neighbour_inputs(situations, past, heading, cast(FloatArray, step_length))
    drift = now[:, None] + steps[:, -2:].mean(axis=1)[:, None] * np.arange(1, shape.future + 1)
    return NetworkInputs(own, others, attention, drift, cast(Points, unit))


def _compute_neighbour_inputs(
    situations: Situations, past: Points, heading: Points, step_length: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return each neighbour's relative position and velocity features, and the pooling weights."""
    others, rotation = situations.others, heading.conj()[:, None]
    present = ~np.isnan(others[..., -1])
    offset = np.where(present, others[..., -1] - past[:, -1:], 0) * rotation
    distance = np.abs(offset)
    vectors, known, similarities = [offset / (distance + _PERSONAL_SPACE)], [], []
    for lag in (1, past.shape[1] // 2, past.shape[1] - 1):
        travel = others[..., -1] - others[..., -1 - lag] - (past[:, -1:] - past[:, -1 - lag, None])
        known.append(~np.isnan(travel))
        relative = np.where(known[-1], travel, 0) * rotation / (lag * step_length[:, None])
        size = np.abs(relative)
        vectors.append(2 * relative / (1 + size))
        similarities.append(known[-1] / (1 + 4 * size))
    closeness = present * _PERSONAL_SPACE / (distance + _PERSONAL_SPACE)
    is_object = present & ~situations.other_is_person
    scalars = np.stack([*known, *similarities, 2 * closeness, is_object], axis=-1, dtype=np.float32)
    weights = closeness + is_object  # An object such as a ball is relevant at any distance.
    attention = weights / (weights.sum(axis=1, keepdims=True) + 0.5)
    inputs = np.concatenate([_split_complex(np.stack(vectors, axis=-1)), scalars], axis=-1)
    return inputs, attention[:, None].astype(np.float32)


def _split_complex(vectors: Points) -> FloatArray:
    return np.ascontiguousarray(vectors, np.complex64).view(np.float32)
