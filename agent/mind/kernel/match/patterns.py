"""Unification of object ids with argument patterns. `rules.compiler.tables` defines the encoding of both."""

from agent.mind.kernel.jit import kernel
from rules.compiler.records import IntVector
from rules.events import MAX_ARGS
from rules.limits import KINDS

CONFLICT = -1


@kernel
def unify_objects(a: int, b: int) -> int:
    """Return the more specific of two compatible ids, such as rag and rag#2, or CONFLICT."""
    if a == 0 or a == b or (a < KINDS and b % KINDS == a):
        return b
    if b == 0 or (b < KINDS and a % KINDS == b):
        return a
    return CONFLICT


@kernel
def resolve_pattern(pattern: IntVector, bound: IntVector, args: IntVector) -> bool:
    """Substitute `bound` into `pattern`, writing `args`. Return whether any argument is constrained."""
    constrained = False
    for i in range(MAX_ARGS):
        args[i] = pattern[i] if pattern[i] >= 0 else bound[-1 - pattern[i]]
        constrained |= args[i] != 0
    return constrained


@kernel
def bind_pattern(pattern: IntVector, args: IntVector, bound: IntVector) -> bool:
    """Bind the variables of `pattern` to `args`. If this returns False, `bound` is undefined."""
    for i in range(MAX_ARGS):
        if pattern[i] < 0:
            value = unify_objects(bound[-1 - pattern[i]], args[i])
            if value == CONFLICT:
                return False
            bound[-1 - pattern[i]] = value
        elif pattern[i] > 0 and (args[i] == 0 or unify_objects(pattern[i], args[i]) == CONFLICT):
            return False
    return True


@kernel
def is_match(pattern: IntVector, args: IntVector) -> bool:
    """Whether `args` match a resolved pattern. An unobserved argument matches only the wildcard."""
    for i in range(MAX_ARGS):
        if pattern[i] != 0 and (args[i] == 0 or unify_objects(pattern[i], args[i]) < 0):
            return False
    return True
