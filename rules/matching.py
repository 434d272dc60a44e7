"""The event pattern of a counted rule's body: its events, their order and their maximum intervals."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import NamedTuple

from rules.model import Model
from rules.syntax.nodes import ANY_ACTION, ORDERS, Atom, Rule, Term

# Times are decimal in files and binary here, so a gap of exactly the limit needs a tolerance.
_TOLERANCE = 1e-6

# This many times `soft` from its edge, a kernel is within 1.2e-7 of 0 or 1.
_ORDER_REACH = 16
_LIMIT_REACH = 6


class SoftConstraint(NamedTuple):
    """A soft relation between two terms: `first` precedes `second`, or else they are within `limit`."""

    first: int
    second: int
    ordered: bool
    limit: float
    soft: float

    @property
    def reach(self) -> float:
        """The interval beyond which its value is constant."""
        return self.limit + self.soft * (_ORDER_REACH if self.ordered else _LIMIT_REACH)


@dataclass(frozen=True)
class Pattern:
    """A match assigns a distinct event to each term. Its weight is the product of the `kernels`.

    `order` and `spans` are the hard relations. All refer to terms by position.
    """

    terms: tuple[Atom, ...]
    order: frozenset[tuple[int, int]]
    spans: dict[tuple[int, int], float]
    kernels: tuple[SoftConstraint, ...]

    def get_prerequisite_mask(self, term: int) -> int:
        """Return the terms that must be matched before `term`, as a bit mask."""
        return sum(1 << first for first, second in self.order if second == term)

    def list_partial_matches(self) -> list[int]:
        """Return every non-empty set of terms that can be matched first, as bit masks."""
        masks = [0]
        for mask in masks:
            extensions = (
                mask | 1 << term
                for term in range(len(self.terms))
                if not self.get_prerequisite_mask(term) & ~mask
            )
            masks += [extension for extension in extensions if extension not in masks]
        return masks[1:]

    @property
    def can_match(self) -> bool:
        return (1 << len(self.terms)) - 1 in self.list_partial_matches()


def build_pattern(model: Model, rule: Rule) -> Pattern:
    events = [term for term in rule.body if model.is_event(term)]
    terms = [atom for term in events if term.kind in ("atom", "within") for atom in term.atoms]
    order: set[tuple[int, int]] = set()
    limits: list[tuple[int, int, float, float | None]] = []
    kernels: list[SoftConstraint] = []
    for term in events:
        if term.kind in ("atom", "within") or _is_implied_by_head(term, rule.head, terms):
            if term.kind in ("before", "after"):
                _find_or_add_terms(terms, term.atoms[:1] if term.kind == "before" else term.atoms[1:])
            continue
        positions = _find_or_add_terms(terms, term.atoms)
        steps = () if term.kind == "equal" else pairwise(positions[:: -1 if term.kind == "after" else 1])
        if term.soft:
            kernels += [SoftConstraint(i, j, True, 0.0, term.soft) for i, j in steps]
        else:
            order.update(steps)
        if term.seconds is not None or term.kind == "equal":
            has_latent_event = any(model.get_sort(atom) != "action" for atom in term.atoms)
            default_span = model.settings.grid if has_latent_event else 0.0
            span = default_span if term.seconds is None else term.seconds
            limits.append((positions[0], positions[-1], span, term.soft))
    for term in events:
        if term.kind == "within" and term.seconds is not None:
            limits += [(i, j, term.seconds, term.soft) for i, j in combinations(range(len(terms)), 2)]
    kernels += [SoftConstraint(i, j, False, span, soft) for i, j, span, soft in limits if soft]
    # Where a pair is limited twice the tighter limit comes last, and wins.
    limits.sort(key=lambda limit: -limit[2])
    spans = {(min(i, j), max(i, j)): span + _TOLERANCE for i, j, span, soft in limits if not soft}
    return Pattern(tuple(terms), frozenset(order), spans, tuple(kernels))


def build_order_pattern(model: Model, conditions: Iterable[Term]) -> Pattern:
    """Return the pattern of the action-order terms among an assist's `conditions`."""
    return build_pattern(model, Rule("add", ANY_ACTION, tuple(x for x in conditions if x.kind in ORDERS)))


def _is_implied_by_head(term: Term, head: Atom, terms: list[Atom]) -> bool:
    """The paper writes `m <- a, a before m`. Every term precedes the head, so that adds nothing."""
    later = term.atoms[1 if term.kind == "before" else 0]
    listed = any(atom.name == later.name for atom in terms)
    untimed = term.seconds is None and term.soft is None
    return term.kind in ("before", "after") and later.name == head.name and not listed and untimed


def _find_or_add_terms(terms: list[Atom], atoms: tuple[Atom, ...]) -> list[int]:
    """Return the index of each of `atoms` in `terms`, appending those that are missing."""
    positions: list[int] = []
    for atom in atoms:
        unused = [(i, term) for i, term in enumerate(terms) if i not in positions]
        candidates = [i for i, term in unused if term == atom or (term.name == atom.name and not atom.args)]
        if not candidates:
            terms.append(atom)
        positions.append(candidates[0] if candidates else len(terms) - 1)
    return positions
