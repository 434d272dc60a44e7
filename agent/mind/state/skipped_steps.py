"""A stream's list of skipped plan steps."""

import math
from itertools import takewhile

from msgspec.structs import replace

from agent.mind.filter.engine import Engine
from agent.mind.messages import SkippedStep
from agent.mind.state.history import History
from agent.mind.state.records import StreamState
from rules.events import Action
from rules.unify import is_same_object

MIN_SKIPPED_P = 0.5  # at which a step is listed
_MIN_LISTED_P = 0.25  # below which later evidence removes it
_MAX_SKIPPED_STEPS = 32


def update_skipped_steps(
    engine: Engine, history: History, state: StreamState, action: Action, skip_count: float
) -> list[SkippedStep]:
    """Revise the list after the person's `action`, and return the new steps. `skip_count` is the filter's."""
    steps = state.skipped_steps = [step for step in state.skipped_steps if not _performs_step(action, step)]
    oldest_time = history.arrays.clock["skips"]["t"].item(-1)  # of the actions that the filter still revises
    if skip_count < MIN_SKIPPED_P and all(step.t < oldest_time for step in steps):
        return []
    listed = {(step.action, step.args): step for step in steps if step.t < oldest_time}
    known_keys = {(step.action, step.args) for step in steps}
    new_steps = []
    for skip in engine.skip_reader.read_skips(history.arrays):
        if skip.p < _MIN_LISTED_P:
            continue
        name, intention = engine.names.actions[skip.action], engine.names.intentions[skip.intention]
        args = engine.get_object_names(skip.args[: engine.action_arities[skip.action]], history.objects)
        step = SkippedStep(name, args, intention, skip.t, round(skip.p, 6))
        if (name, args) not in known_keys:
            if step.p < MIN_SKIPPED_P or _is_obsolete(history, state, step):
                continue
            new_steps.append(replace(step))
        if (name, args) not in listed or step.p > listed[name, args].p:
            listed[name, args] = step
    state.skipped_steps = list(listed.values())[-_MAX_SKIPPED_STEPS:]
    return new_steps


def expire_skipped_steps(engine: Engine, state: StreamState, t: float) -> None:
    """Remove the steps that are older than their intention's `lasts`, or whose intention the model lacks."""
    symbols = engine.model.symbols
    state.skipped_steps = [
        step
        for step in state.skipped_steps
        if step.intention in symbols and t < step.t + symbols[step.intention].lasts
    ]


def _performs_step(action: Action, step: SkippedStep) -> bool:
    return action.action == step.action and all(map(is_same_object, action.args, step.args))


def _is_obsolete(history: History, state: StreamState, step: SkippedStep) -> bool:
    """Whether the step's episode was completed at an earlier action, or the person has done the step since."""
    if step.t <= state.completion_times.get(step.intention, -math.inf):
        return True
    later = (entry.event for entry in takewhile(lambda entry: entry.t > step.t, reversed(history.log)))
    return any(
        isinstance(x, Action) and x.by is None and x.p >= 0.5 and _performs_step(x, step) for x in later
    )
