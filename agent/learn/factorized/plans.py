"""Infers a plan from the occurrences of one intention, by aligning them with their medoid."""

from collections import Counter
from difflib import SequenceMatcher
from itertools import groupby
from typing import Any

from rules.events import MAX_ARGS, Action, get_object_kind
from rules.syntax.nodes import ANY, Argument, Atom, Steps, Variable

Run = list[Action]

_MIN_RUNS = 5
_MEDOID_SAMPLE = 30
_MAX_STEPS = 16
# Fractions of the occurrences from which a step is kept, required, repeatable or unordered, or an argument fixed.
_KEPT, _REQUIRED, _REPEATED, _SWAPPED, _FIXED = 0.3, 0.85, 0.15, 0.15, 0.9


def propose_plan(runs: list[Run], arity: dict[str, int], kinds: set[str]) -> Steps | None:
    groups = [[list(same) for _, same in groupby(run, key=lambda action: action.action)] for run in runs]
    names = [[same[0].action for same in run][: 4 * _MAX_STEPS] for run in groups]
    if len(runs) < _MIN_RUNS:
        return None
    sample = names[:: max(1, len(names) // _MEDOID_SAMPLE)]
    medoid = max(sample, key=lambda run: sum(_build_matcher(run, other).ratio() for other in sample))[
        :_MAX_STEPS
    ]
    # By position in the medoid: the actions of each occurrence that align with it.
    aligned: list[dict[int, Run]] = [{} for _ in medoid]
    swaps: Counter[int] = Counter()
    for run_index, run in enumerate(names):
        for position, index in _align_runs(medoid, run, swaps):
            aligned[position][run_index] = groups[run_index][index]
    kept = [position for position, matches in enumerate(aligned) if len(matches) >= _KEPT * len(runs)]
    if len(kept) < 2:
        return None
    atoms = _build_step_atoms([(medoid[position], aligned[position]) for position in kept], arity, kinds)
    parts: list[Steps] = []
    for position, atom in zip(kept, atoms, strict=True):
        # The last step is always repeatable, so that the plan stays open until a `completes` rule ends it.
        repeats = position == kept[-1] or sum(
            len(same) > 1 for same in aligned[position].values()
        ) >= _REPEATED * len(runs)
        is_optional = len(aligned[position]) < _REQUIRED * len(runs)
        quantifier: Any = ("*" if repeats else "?") if is_optional else ("+" if repeats else "")
        step = Steps(quantifier, (Steps("step", atom=atom),)) if quantifier else Steps("step", atom=atom)
        unordered = (
            position - 1 in kept
            and swaps[position - 1] >= _SWAPPED * len(runs)
            and parts[-1].kind != "any_order"
        )
        parts.append(Steps("any_order", (parts.pop(), step)) if unordered else step)
    return Steps("order", tuple(parts)) if len(parts) > 1 else parts[0]


def _build_matcher(a: list[str], b: list[str]) -> SequenceMatcher[str]:
    return SequenceMatcher(None, a, b, autojunk=False)


def _align_runs(medoid: list[str], run: list[str], swaps: Counter[int]) -> list[tuple[int, int]]:
    """Return aligned index pairs, and count in `swaps` the neighbours that align better in reverse order."""
    order = list(range(len(run)))
    for i in range(len(run) - 1):
        trial = [*order[:i], order[i + 1], order[i], *order[i + 2 :]]
        if (
            _build_matcher(medoid, [run[j] for j in trial]).ratio()
            > _build_matcher(medoid, [run[j] for j in order]).ratio()
        ):
            order = trial
    blocks = _build_matcher(medoid, [run[j] for j in order]).get_matching_blocks()
    pairs = [(a + k, order[b + k]) for a, b, size in blocks for k in range(size)]
    index_at = dict(pairs)
    swaps.update(position for position, index in pairs if index_at.get(position + 1, index) < index)
    return pairs


def _build_step_atoms(
    steps: list[tuple[str, dict[int, Run]]], arity: dict[str, int], kinds: set[str]
) -> list[Atom]:
    """Return each step's atom. An argument of nearly constant kind is a constant, a repeated one a variable."""
    slots = {
        (n, i): {run_index: same[0].args[i] for run_index, same in matches.items() if i < len(same[0].args)}
        for n, (name, matches) in enumerate(steps)
        for i in range(arity[name])
    }
    args: dict[tuple[int, int], Argument] = {}
    unused = [Variable(name) for name in "XYZW"[:MAX_ARGS]]
    for slot, objects in slots.items():
        kind, count = next(iter(Counter(map(get_object_kind, objects.values())).most_common(1)), ("", 0))
        args[slot] = kind if kind in kinds and count >= _FIXED * len(objects) else ANY
        earlier = [other for other in args if other[0] < slot[0] and isinstance(args[other], Variable)]
        for other in earlier if args[slot] == ANY else ():
            same = [
                slots[other][run_index] == object_id
                for run_index, object_id in objects.items()
                if run_index in slots[other]
            ]
            if len(same) >= _MIN_RUNS and sum(same) >= _FIXED * len(same) and (args[other] != ANY or unused):
                args[slot] = args[other] = unused.pop(0) if args[other] == ANY else args[other]
                break
    patterns = [tuple(args[n, i] for i in range(arity[name])) for n, (name, _) in enumerate(steps)]
    return [Atom(name, p if set(p) != {ANY} else ()) for (name, _), p in zip(steps, patterns, strict=True)]
