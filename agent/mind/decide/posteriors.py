"""Choosing an intention's arguments from the posteriors of its ground instances."""

from collections import defaultdict
from collections.abc import Iterable

from agent.mind.filter.engine import Engine
from agent.mind.filter.objects import ObjectTable
from agent.mind.filter.output import FilterOutput
from agent.mind.state.records import IntentionPosterior
from rules.unify import UNKNOWN, is_same_object


def read_posteriors(
    engine: Engine, output: FilterOutput, objects: ObjectTable, intention: int
) -> list[IntentionPosterior]:
    """Return the posterior of each ground instance of `intention`."""
    arity, posteriors = engine.intention_arities[intention], []
    row_intentions, row = output.row_intention[: output.n_posteriors].tolist(), -1
    for _ in range(row_intentions.count(intention)):
        row = row_intentions.index(intention, row + 1)
        args = (
            engine.get_object_names([ids[row] for ids in output.row_args[:arity]], objects) if arity else ()
        )
        p, continuing_p = output.row_p[row], output.row_continuing_p[row]
        posteriors.append(
            IntentionPosterior(args, p, continuing_p, output.row_onset_time[row], output.row_support[row])
        )
    return posteriors


def select_posteriors(
    posteriors: list[IntentionPosterior], args: tuple[str, ...]
) -> list[IntentionPosterior]:
    """Return those that are compatible with `args`."""
    if len(posteriors) == 1 and posteriors[0].args == args:
        return posteriors
    return [x for x in posteriors if x.args == args or all(map(is_same_object, x.args, args))]


def select_arguments(posteriors: list[IntentionPosterior], min_p: float) -> tuple[str, ...]:
    """Return, for each argument, the object whose probability is at least `min_p`, or else `_`."""
    for posterior in posteriors:
        if posterior.p >= min_p > 0.5:
            return posterior.args
    args = []
    for position in range(len(posteriors[0].args) if posteriors else 0):
        probabilities: dict[str, float] = defaultdict(float)
        for posterior in posteriors:
            probabilities[posterior.args[position]] += posterior.p
        likeliest = max(probabilities, key=probabilities.__getitem__)
        args.append(likeliest if probabilities[likeliest] >= min_p else UNKNOWN)
    return tuple(args)


def sum_continuing(posteriors: Iterable[IntentionPosterior]) -> float:
    """Return the probability that the intention continues, rounded as it is published."""
    total = 0.0
    for posterior in posteriors:
        total += posterior.p_continuing
    return round_to_scale(total, 1e6) if total < 1 else 1.0


def round_to_scale(value: float, scale: float) -> float:
    """Round as the kernel does, in a third of the time of `round`."""
    return (value * scale + 0.5) // 1 / scale
