"""Precision and lead time of assists, on recordings in which no robot responded."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator

from agent.learn.corpus import Episode
from agent.learn.evaluation.accumulator import MetricAccumulator
from agent.learn.evaluation.predictions import AssistStart, EpisodePredictions, Slot, get_atom_name
from agent.mind.messages import Assist
from rules.events import Action, Label, get_effective_time, get_object_kind, parse_ground_atom
from rules.model import Model
from rules.syntax import nodes as s
from rules.syntax.printer import format_statement
from rules.unify import UNKNOWN, ground_arguments, is_same_object, match_atom


def _get_next_atom(rule: s.AssistRule) -> s.Atom | None:
    return next((term.atoms[0] for term in rule.body if term.kind == "next"), None)


def find_forecast_slots(model: Model) -> set[Slot]:
    """Return the argument slots of `next` actions that assist heads use."""
    return {
        (atom.name, position)
        for rule in model.get_statements(s.AssistRule)
        if (atom := _get_next_atom(rule))
        for position, arg in enumerate(atom.args)
        if arg in rule.head.variables
    }


def score_assists(
    metrics: MetricAccumulator,
    model: Model,
    episode: Episode,
    predictions: EpisodePredictions,
    labelled: list[str],
    baselines: list[tuple[MetricAccumulator, EpisodePredictions]],
) -> None:
    """Score the model's assists, and each baseline's predicted object at every forecast-based assist."""
    starts = predictions.assist_starts
    metrics.counts["assists"] += len(starts)
    metrics.cancellations.update(predictions.cancellations)
    # Without a robot, every correct forecast ends as "overtaken", so that is not a failure.
    metrics.add_ratio(
        "assist_cancelled", sum(x != "overtaken" for x in predictions.cancellations), len(starts)
    )
    indices: dict[str, list[int]] = defaultdict(list)
    for index, action in enumerate(episode.actions):
        indices[action.action].append(index)
    served: set[tuple[Label, str]] = set()
    rules = {format_statement(rule): rule for rule in model.get_statements(s.AssistRule)}
    for started, labels in zip(starts, _iter_active_labels(episode, starts), strict=True):
        rule = rules[started.start.because[0].rule] if started.start.because else None
        if rule and any(term.kind == "need" for term in rule.body):
            continue  # scored by `needs`
        if expected := _find_expected_action(model, started.start):
            name, args = expected
            i = bisect_left(indices[name], started.action_count)
            actual = episode.actions[indices[name][i]] if i < len(indices[name]) else None
            _record_outcome(metrics, "forecast_assist", started, _get_matching_time(actual, args))
            for baseline, predicted in baselines:
                kinds = predicted.object_kinds[started.action_count - 1] if started.action_count else {}
                objects = tuple(kinds.get((name, position), arg) for position, arg in enumerate(args))
                if any(slot[0] == name for slot in kinds):
                    baseline.add_ratio(
                        "forecast_assist_precision", _get_matching_time(actual, objects) is not None
                    )
        elif episode.labels and get_atom_name(started.start.intention or "") in labelled:
            text = started.start.assist
            label = next(
                (x for x in labels if _matches_label(started.start, x) and (x, text) not in served), None
            )
            served.update([(label, text)] if label else [])
            _record_outcome(metrics, "assist", started, label.until if label else None)


def _record_outcome(
    metrics: MetricAccumulator, subject: str, started: AssistStart, needed_at: float | None
) -> None:
    metrics.add_ratio(f"{subject}_precision", needed_at is not None)
    if needed_at is not None:
        metrics.add_ratio(f"{subject}_lead_s", needed_at - started.start.t)


def _iter_active_labels(episode: Episode, starts: list[AssistStart]) -> Iterator[list[Label]]:
    current: list[Label] = []
    pending = episode.labels[::-1]
    for start, _ in starts:
        while pending and pending[-1].t <= start.t:
            current.append(pending.pop())
        current = [label for label in current if start.t <= label.until]
        yield current


def _find_expected_action(model: Model, assist: Assist) -> tuple[str, tuple[str, ...]] | None:
    """Return the forecast action, if the rule that started `assist` has a `next` term."""
    for rule in model.get_statements(s.AssistRule):
        has_intention = any(
            term.atoms[0].name == get_atom_name(assist.intention or "") for term in rule.body if term.atoms
        )
        if (
            has_intention
            and rule.head.name == assist.name
            and (bound := match_atom(rule.head, assist.args, {})) is not None
        ):
            atom = _get_next_atom(rule)
            return (atom.name, ground_arguments(atom, bound)) if atom else None
    return None


def _get_matching_time(action: Action | None, args: tuple[str, ...]) -> float | None:
    """Return the time of `action` if its arguments have the same object kinds as `args`, else None."""
    if action is None:
        return None
    kinds = dict(enumerate(map(get_object_kind, action.args)))
    matches = all(arg == UNKNOWN or get_object_kind(arg) == kinds.get(i) for i, arg in enumerate(args))
    return get_effective_time(action) if matches else None


def _matches_label(assist: Assist, label: Label) -> bool:
    name, args = parse_ground_atom(assist.intention or "")
    return name == label.intention and all(map(is_same_object, args, label.args))
