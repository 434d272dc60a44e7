"""Whether a stream's recent actions came in the order that an assist's conditions require."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agent.mind.filter.engine import Engine
from agent.mind.filter.primitives import evaluate_soft_relation
from agent.mind.state.history import History
from agent.mind.state.records import ActiveIntention
from rules.limits import HISTORY
from rules.matching import Pattern
from rules.syntax import nodes as s
from rules.unify import UNKNOWN, Bindings, match_atom

# Each term is tried on this many of the latest actions that fit it, which bounds the search.
_MAX_CANDIDATES = 8


class PastAction(NamedTuple):
    """One alternative of an observed action. `serial` counts the stream's actions."""

    serial: int
    t: float
    p: float
    name: str
    args: tuple[str, ...]


def get_actions_since_onset(engine: Engine, history: History, intention: ActiveIntention) -> list[PastAction]:
    """Return the actions in the filter's history since the intention's onset, the latest first."""
    settings, names, arrays = engine.model.settings, engine.names.actions, history.arrays
    # The onset is a mean over hypotheses, so it can fall just after the first step, or in the previous episode.
    since = intention.since - 1e-3 - (0.0 if settings.pace else settings.grid)
    facts = arrays.facts[: min(int(arrays.clock["n_history_facts"][0]), HISTORY)]
    facts = facts[
        (facts["t"] >= since)
        & (facts["t"] > intention.previous_completion)
        & (facts["predicate"] < len(names))
    ]
    rows = zip(*(facts[field].tolist() for field in ("serial", "t", "p", "predicate", "args")), strict=True)
    actions = (
        PastAction(serial, t, p, names[index], engine.get_object_names(args, history.objects))
        for serial, t, p, index, args in rows
    )
    return sorted(actions, reverse=True)


def match_order(
    pattern: Pattern, actions: Sequence[PastAction], bindings: Bindings, min_weight: float
) -> list[tuple[Bindings, float]]:
    """Return the matches whose soft constraints and probabilities multiply to at least `min_weight`."""
    candidates = [
        [action for action in actions if _is_match(atom, action, bindings)][:_MAX_CANDIDATES]
        for atom in pattern.terms
    ]

    def extend_match(
        chosen: list[PastAction], bound: Bindings, weight: float
    ) -> Iterator[tuple[Bindings, float]]:
        if len(chosen) == len(candidates):
            yield bound, weight
            return
        for action in candidates[len(chosen)]:
            new_weight = weight * _compute_last_factor(pattern, [*chosen, action])
            if new_weight < min_weight:
                continue
            if (new_bindings := match_atom(pattern.terms[len(chosen)], action.args, bound)) is not None:
                yield from extend_match([*chosen, action], new_bindings, new_weight)

    # Many matches may bind the same objects, for which the other conditions need be tried only once.
    best: dict[object, tuple[Bindings, float]] = {}
    for bound, weight in extend_match([], bindings, 1.0):
        key = frozenset(bound.items())
        if key not in best or weight > best[key][1]:
            best[key] = bound, weight
    return list(best.values())


def _is_match(atom: s.Atom, action: PastAction, bindings: Bindings) -> bool:
    """An unreported argument matches only a wildcard."""
    is_ground = all(x == s.ANY or arg != UNKNOWN for x, arg in zip(atom.args, action.args, strict=False))
    return action.name == atom.name and is_ground and match_atom(atom, action.args, bindings) is not None


def _compute_last_factor(pattern: Pattern, chosen: list[PastAction]) -> float:
    """Return what the last action of a partial match contributes to its weight."""
    last = len(chosen) - 1
    is_distinct = all(other.serial != chosen[last].serial for other in chosen[:last])
    is_ordered = all(chosen[i].serial < chosen[j].serial for i, j in pattern.order if max(i, j) == last)
    is_close = all(
        abs(chosen[i].t - chosen[j].t) <= span for (i, j), span in pattern.spans.items() if j == last
    )
    if not (is_distinct and is_ordered and is_close):
        return 0.0
    weight = chosen[last].p
    for x in pattern.kernels:
        if max(x.first, x.second) == last:
            weight *= evaluate_soft_relation(
                chosen[x.second].t - chosen[x.first].t, x.ordered, x.limit, x.soft
            )
    return weight
