"""Converts the filter's output to messages, with names instead of ids."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import mod
from struct import iter_unpack
from typing import Any

from msgspec import Struct

from agent.mind.filter.engine import Engine
from agent.mind.filter.objects import ObjectTable
from agent.mind.filter.output import FilterOutput
from agent.mind.kernel.forecast.backtracking import MAX_ROUNDS
from agent.mind.kernel.layout import PREDICTED_STEP_FORMAT
from agent.mind.messages import Backtracking, Belief, Next, NextIntention, Step
from rules.events import MAX_ARGS, format_ground_atom, quote_argument
from rules.world.store import Changes

_BACKTRACKING = [
    (Backtracking(rounds, False), Backtracking(rounds, True)) for rounds in range(MAX_ROUNDS + 1)
]
_format_fluent = lru_cache(maxsize=1024)(format_ground_atom)


class StepForecast(Struct, gc=False):
    """A step of the likeliest path, with the probability of each of its arguments."""

    step: Step
    args_p: list[float]


def _iter_quoted_names(engine: Engine, object_ids: Sequence[int], objects: ObjectTable) -> Iterator[Any]:
    return map(quote_argument, engine.iter_object_names(object_ids, objects))


def _read_ground_intentions(engine: Engine, output: FilterOutput, objects: ObjectTable) -> dict[str, float]:
    row_count = output.n_posteriors
    templates = map(engine.intention_templates.__getitem__, output.row_intention[:row_count])
    iter_names = (
        _iter_quoted_names
        if objects.has_quoted_names or engine.has_quoted_names
        else Engine.iter_object_names
    )
    args = iter_names(engine, output.row_args[0][:row_count], objects)
    if engine.max_intention_arity > 1:
        columns = output.row_args[1 : engine.max_intention_arity]
        args = zip(args, *(iter_names(engine, column[:row_count], objects) for column in columns))
    return dict(zip(map(mod, templates, args), output.row_p))


def read_belief(
    engine: Engine, stream: str, t: float, output: FilterOutput, objects: ObjectTable, changes: Changes
) -> Belief:
    names, action, latent_p = engine.names, output.next_action, output.next_latent_p
    arity, fluents = engine.action_arities[action], {}
    args = engine.get_object_names(output.next_args[:arity], objects) if arity else ()
    for (name, fluent_args), p in changes.items():
        fluents[_format_fluent(name, fluent_args)] = p if p == 0 or p == 1 else round(p, 9)
    if engine.max_intention_arity:
        intentions = _read_ground_intentions(engine, output, objects)
    else:
        intentions = dict(zip(names.intentions, output.intention_p))
    return Belief(
        stream,
        t,
        "event",
        intentions,
        Next(names.actions[action], args, output.next_time, dict(zip(names.actions, output.next_p))),
        NextIntention(names.latent_types[output.next_latent_type], latent_p) if latent_p else None,
        dict(zip(names.actions, output.intensity)),
        fluents,
        _BACKTRACKING[output.rounds][output.stable],
    )


def read_path(engine: Engine, objects: ObjectTable) -> list[StepForecast]:
    """Return the result of the latest `Engine.forecast_path`."""
    path = []
    for action, *fields in iter_unpack(PREDICTED_STEP_FORMAT, engine.output.path):
        t, p, *args_p = fields[MAX_ARGS:]
        args = engine.get_object_names(fields[: engine.action_arities[action]], objects)
        path.append(StepForecast(Step(engine.names.actions[action], args, round(t, 3), round(p, 6)), args_p))
    return path
