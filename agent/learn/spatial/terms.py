"""The terms from which both searches build bodies."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from agent.learn.corpus import Episode
from agent.learn.scenes import list_spatial_bodies
from rules.events import Fact, get_object_kind
from rules.model import Model
from rules.spatial_kernels import ZONE_RELATION
from rules.syntax import nodes as s

OBJECT = s.Variable("O")

_MAX_ATOMS, _MAX_ACTIONS = 80, 16
_RECENT_WINDOW = 3  # actions


def list_candidate_terms(
    world: Model, episodes: Sequence[Episode], intentions: Sequence[str]
) -> list[s.Term]:
    """Return the candidate terms, in the order in which a body prints them."""
    atoms = [body[0].atoms[0] for body in list_spatial_bodies(world, episodes) if len(body) == 1]
    atoms = list(dict.fromkeys([*atoms, *_iterate_fluent_atoms(world, episodes)]))[:_MAX_ATOMS]
    order = world.get_names("fluent")
    atoms.sort(key=lambda atom: (order.index(atom.name), repr(atom.args)))
    related = dict.fromkeys(x.name for x in atoms if x.name in world.relations and x.name != ZONE_RELATION)
    counts = Counter(action.action for episode in episodes for action in episode.actions)
    actions = [s.Atom(name) for name in sorted(dict(counts.most_common(_MAX_ACTIONS)))]
    states = [s.Term("atom", (atom,)) for atom in atoms]
    last_terms = [s.Term("last", (atom,)) for atom in actions]
    return [
        *(s.Term("during", (s.Atom(name),)) for name in intentions),
        *states,
        *(s.Term("atom", (s.Atom(name, (OBJECT,)),)) for name in related),
        *last_terms,
        *(s.Term("last", (atom, s.ANY_ACTION)) for atom in actions),
        *(s.Term("earlier", (atom,), actions=_RECENT_WINDOW) for atom in actions),
        *(replace(term, negated=True) for term in states + last_terms),
    ]


def _iterate_fluent_atoms(world: Model, episodes: Sequence[Episode]) -> Iterator[s.Atom]:
    """Yield each declared fluent, then each reported one with one argument restricted to a kind."""
    arity = {name: len(world.symbols[name].types) for name in world.get_names("fluent")}
    yield from (s.Atom(name) for name in arity if name not in world.relations)
    counts = Counter(
        (event.fluent, position, get_object_kind(arg))
        for episode in episodes
        for event in episode.events
        if isinstance(event, Fact) and arity.get(event.fluent) == len(event.args)
        for position, arg in enumerate(event.args)
    )
    for (name, position, kind), _ in counts.most_common():
        if kind not in ("", "_"):
            yield s.Atom(name, tuple(kind if i == position else s.ANY for i in range(arity[name])))
