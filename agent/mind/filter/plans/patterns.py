"""The argument patterns of plan steps. `rules.compiler.tables` defines their encoding."""

from collections.abc import Iterable, Sequence

from agent.mind.kernel.match.patterns import CONFLICT, unify_objects

type ObjectIds = tuple[int, ...]


def resolve_step(pattern: Iterable[int], bound: Sequence[int]) -> ObjectIds:
    """Return the step's objects, with 0 for one that is not known."""
    return tuple([arg if arg >= 0 else bound[-1 - arg] for arg in pattern])


def bind_step(pattern: Iterable[int], args: Iterable[int], bound: Sequence[int]) -> ObjectIds | None:
    """Return `bound` with the variables of `pattern` bound to `args`, or None if they do not match."""
    result = list(bound)
    for expected, arg in zip(pattern, args, strict=False):
        value = unify_objects.py_func(expected if expected >= 0 else result[-1 - expected], arg)  # type: ignore[attr-defined]
        if value == CONFLICT:
            return None
        if expected < 0:
            result[-1 - expected] = value
    return tuple(result)
