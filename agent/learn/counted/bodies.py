"""Canonical rule bodies and their neighbours in the search space.

A body is a set of event names in which each pair is ordered, simultaneous or unrelated.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import combinations, permutations, product
from typing import NamedTuple

from rules import limits
from rules.matching import build_pattern
from rules.model import Model
from rules.syntax import nodes as s

MAX_TERMS = 3

# Initial softness values, as fractions of the rule's decay.
_INITIAL_SOFTNESS_RATIOS = (1 / 16, 1 / 4)

type Pairs = tuple[tuple[int, int], ...]


class Body(NamedTuple):
    """A rule body in the canonical form that `make_body` returns.

    Pairs are indices into `terms`, and `order` is transitively closed. `soft` is the softness of all
    relations in seconds, or 0 for hard relations.
    """

    terms: tuple[str, ...]
    order: Pairs = ()
    equal: Pairs = ()
    soft: float = 0.0

    @property
    def form(self) -> Body:
        """A key that is equal for soft bodies that differ only in the value of `soft`."""
        return self._replace(soft=1.0) if self.soft else self


@lru_cache(maxsize=1 << 16)
def make_body(terms: tuple[str, ...], order: Pairs = (), equal: Pairs = ()) -> Body:
    closed, names = _compute_transitive_closure(order), tuple(sorted(terms))
    return min(
        Body(
            names,
            tuple(sorted((index[i], index[j]) for i, j in closed)),
            tuple(sorted((min(index[i], index[j]), max(index[i], index[j])) for i, j in equal)),
        )
        for index in permutations(range(len(terms)))
        if all(names[new] == name for new, name in zip(index, terms, strict=True))
    )


def extract_body(model: Model, rule: s.Rule) -> Body | None:
    """Return None if `rule` has conditions, arguments, time limits or mixed softness."""
    atoms = [rule.head, *(atom for term in rule.body for atom in term.atoms)]
    has_only_events = all(model.is_event(term) and term.seconds is None for term in rule.body)
    if not rule.body or not has_only_events or any(arg != s.ANY for atom in atoms for arg in atom.args):
        return None
    pattern = build_pattern(model, rule)
    names, kernels = tuple(atom.name for atom in pattern.terms), pattern.kernels
    if not kernels:
        return make_body(names, tuple(pattern.order), tuple(pattern.spans))
    order, equal = (tuple((k.first, k.second) for k in kernels if k.ordered == x) for x in (True, False))
    body = make_body(names, order, equal)._replace(soft=kernels[0].soft)
    # An implied or cyclic soft order changes the count, but a Body cannot represent it.
    is_uniform = not (pattern.order or pattern.spans) and all(k.soft == body.soft for k in kernels)
    is_reduced = all(i != j for i, j in body.order) and len(_reduce_order(body)) == len(order)
    return body if is_uniform and is_reduced else None


def _reduce_order(body: Body) -> list[tuple[int, int]]:
    """Return the transitive reduction of `body.order`."""
    return [(i, j) for i, j in body.order if not any((i, k) in body.order for k, m in body.order if m == j)]


def build_terms(body: Body) -> tuple[s.Term, ...]:
    atoms = [s.Atom(name) for name in body.terms]
    chains: list[list[int]] = []
    for i, j in sorted(
        _reduce_order(body), key=lambda step: sum(later == step[0] for _, later in body.order)
    ):
        if chain := next((chain for chain in chains if chain[-1] == i), None):
            chain.append(j)
        else:
            chains.append([i, j])
    related = {i for pair in body.order + body.equal for i in pair}
    return (
        *(s.Term("then", tuple(atoms[i] for i in chain), soft=body.soft or None) for chain in chains),
        *(s.Term("equal", (atoms[i], atoms[j]), soft=body.soft or None) for i, j in body.equal),
        *(s.Term("atom", (atom,)) for i, atom in enumerate(atoms) if i not in related),
    )


def is_expressible(model: Model, body: Body) -> bool:
    """Whether `body` survives a round trip through rule syntax. A repeated name can make it ambiguous."""
    return extract_body(model, s.Rule("add", s.Atom(body.terms[0]), build_terms(body))) == body


def list_short_bodies(names: Sequence[str], paired: Sequence[str]) -> list[Body]:
    """Return a one-term body for each of `names`, and each ordered pair of the `paired` names."""
    return [Body((x,)) for x in names] + [make_body(x, ((0, 1),)) for x in product(paired, repeat=2)]


def list_neighbours(body: Body, names: Sequence[str], has_ties: bool) -> list[Body]:
    """Return the bodies one edit away from `body`. A hard `equal` is included only if `has_ties`."""
    neighbours = [*remove_each_term(body), *_vary_relations(body, has_ties)]
    neighbours += _add_each_term(body, names, has_ties)
    if len(body.terms) > 1:
        for i, name in product(range(len(body.terms)), names):
            terms = (*body.terms[:i], name, *body.terms[i + 1 :])
            neighbours.append(make_body(terms, body.order, body.equal))
    if body.soft:
        neighbours += [other._replace(soft=body.soft) for other in neighbours if other.order or other.equal]
    return [other for other in dict.fromkeys(neighbours) if other != body]


def list_soft_variants(body: Body, decay: float) -> list[Body]:
    """Return soft variants of a hard body. A pair may also become `equal` or, if unrelated, ordered."""
    forms = [body] if body.order or body.equal else list(_vary_relations(body, has_ties=False))
    if len(body.terms) == 2:
        forms.append(make_body(body.terms, equal=((0, 1),)))
    related = [form for form in dict.fromkeys(forms) if form.order or form.equal]
    softness = [max(ratio * decay, limits.MIN_SECONDS) for ratio in _INITIAL_SOFTNESS_RATIOS]
    return [x._replace(soft=soft) for x in related for soft in softness]


def remove_each_term(body: Body) -> Iterator[Body]:
    for removed in range(len(body.terms) if len(body.terms) > 1 else 0):
        terms = body.terms[:removed] + body.terms[removed + 1 :]
        yield make_body(terms, _remove_index(body.order, removed), _remove_index(body.equal, removed))


def list_generalizations(first: Body, second: Body) -> list[Body]:
    """Return the bodies that have the same terms as `first` and `second` and fewer order constraints."""
    if first.terms != second.terms:
        return []
    limit = min(len(first.order), len(second.order))
    return [x for x in dict.fromkeys(_vary_relations(first, has_ties=False)) if len(x.order) < limit]


def _vary_relations(body: Body, has_ties: bool) -> Iterator[Body]:
    if len(body.terms) <= MAX_TERMS:
        yield from (make_body(body.terms, *x) for x in _enumerate_relations(len(body.terms), has_ties))
    for pair in body.order:
        yield make_body(body.terms, tuple(other for other in body.order if other != pair), body.equal)


def _add_each_term(body: Body, names: Sequence[str], has_ties: bool) -> Iterator[Body]:
    n = len(body.terms)
    for order, equal in _enumerate_relations(n + 1, has_ties) if n < MAX_TERMS else ():
        if (_remove_index(order, n), _remove_index(equal, n)) == (body.order, body.equal):
            yield from (make_body((*body.terms, name), order, equal) for name in names)


@cache
def _enumerate_relations(n: int, has_ties: bool) -> list[tuple[Pairs, Pairs]]:
    """Return each consistent (order, equal) relation on `n` terms, with at most one simultaneous pair."""
    pairs, relations = list(combinations(range(n), 2)), []
    options = ("none", "before", "after", "equal") if has_ties else ("none", "before", "after")
    for kinds in product(options, repeat=len(pairs)):
        chosen = list(zip(pairs, kinds, strict=True))
        order = {x if kind == "before" else x[::-1] for x, kind in chosen if kind in ("before", "after")}
        equal = tuple(pair for pair, kind in chosen if kind == "equal")
        if _compute_transitive_closure(order) == order and len(equal) < 2:
            relations.append((tuple(sorted(order)), equal))
    return relations


def _remove_index(pairs: Pairs, removed: int) -> Pairs:
    return tuple((i - (i > removed), j - (j > removed)) for i, j in pairs if removed not in (i, j))


def _compute_transitive_closure(order: Iterable[tuple[int, int]]) -> set[tuple[int, int]]:
    closed = set(order)
    while implied := {(i, m) for i, j in closed for k, m in closed if j == k} - closed:
        closed |= implied
    return closed
