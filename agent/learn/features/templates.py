"""Generates candidate rule bodies from the data: recent actions, their objects, time of day and fluents."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product

from agent.learn.corpus import Episode
from agent.learn.features.matrix import Body
from agent.learn.scenes import list_spatial_bodies
from rules import limits
from rules.events import Action, get_object_kind
from rules.model import Model
from rules.syntax.nodes import ANY, ANY_ACTION, Argument, Atom, Rule, Term, Variable

X = Variable("X")

_SHORT_WINDOW, _LONG_WINDOW, _FULL_WINDOW = 3, 12, limits.HISTORY - 1
_MIN_COUNT = 3
_MAX_PER_FAMILY = 1500
_MAX_PREFERENCES = 8000
_MIN_UNIX_TIME = 1e8


class TemplateGenerator:
    def __init__(self, model: Model, episodes: Sequence[Episode], median_gap: float) -> None:
        self._model, self._gap = model, median_gap
        self._arity = {name: len(model.symbols[name].types) for name in model.get_names("action")}
        self._runs = [[a for a in episode.actions if a.action in self._arity] for episode in episodes]
        self._spatial = list_spatial_bodies(model, episodes)
        self._has_unix_times = all(run[0].t > _MIN_UNIX_TIME for run in self._runs if run)

    def build_atom(self, name: str, position: int, arg: Argument) -> Atom:
        return Atom(name, tuple(arg if i == position else ANY for i in range(self._arity[name])))

    def list_conditions(self, kinds: set[str]) -> dict[Body, str]:
        """Return each candidate body with its family, the simplest first."""
        singles = [Atom(name) for name in self._arity]
        kind_atoms = _select_frequent_items(
            Counter(atom for run in self._runs for a in run for atom in self._iterate_kind_atoms(a, kinds))
        )
        families: dict[str, list[Term] | list[Body]] = {
            "last": [Term("last", (atom,)) for atom in singles],
            "last but one": [Term("last", (atom, ANY_ACTION)) for atom in singles],
            "last two": [Term("last", run) for run in self._list_sequences(2)],
            "last three": [Term("last", run) for run in self._list_sequences(3)],
            "near": [Term("earlier", (atom,), actions=_SHORT_WINDOW) for atom in singles],
            "far": [Term("earlier", (atom,), actions=_LONG_WINDOW) for atom in singles],
            "ever": [Term("earlier", (atom,)) for atom in singles],
            "lately": [
                Term("earlier", (atom,), seconds=span)
                for span in self._list_time_windows()
                for atom in singles
            ],
            "last object": [Term("last", (atom,)) for atom in kind_atoms],
            "object before": [Term("last", (atom, ANY_ACTION)) for atom in kind_atoms],
            "earlier object": [Term("earlier", (atom,), actions=_LONG_WINDOW) for atom in kind_atoms],
            "same object": self._list_same_object_bodies(),
            "time of day": self._list_time_of_day_terms(),
            "fluent": [
                Term("atom", (Atom(name),))
                for name in self._model.get_names("fluent")
                if name not in self._model.relations
            ],
            "space": self._spatial,
        }
        return {(x,) if isinstance(x, Term) else x: family for family, xs in families.items() for x in xs}

    def list_preferences(self) -> dict[Rule, str]:
        """Return candidate rules that copy an argument from an earlier action or a fluent, with their families."""
        counts: Counter[tuple[str, int, str, int, int]] = Counter()
        for run in self._runs:
            for n, action in enumerate(run):
                for i, arg in enumerate(action.args[: self._arity[action.action]]):
                    counts.update({(action.action, i, *use) for use in self._iterate_uses(run, n, arg)})
        rules = {}
        for name, i, earlier, j, window in _select_frequent_items(counts, _MAX_PREFERENCES):
            atom = self.build_atom(earlier, j, X)
            term = (
                Term("earlier", (atom,), actions=None if window == _FULL_WINDOW else window)
                if window
                else Term("last", (atom,))
            )
            rules[Rule("prefer", self.build_atom(name, i, X), (term,))] = f"object within {window}"
        for fluent, name in product(self._model.get_names("fluent"), self._arity):
            arity = len(self._model.symbols[fluent].types)
            for i, j in product(range(self._arity[name]), range(arity)):
                atom = Atom(fluent, tuple(X if k == j else ANY for k in range(arity)))
                rules[Rule("prefer", self.build_atom(name, i, X), (Term("atom", (atom,)),))] = (
                    "object of fluent"
                )
        return rules

    def _list_time_windows(self) -> list[float]:
        return [min(float(f"{gaps * self._gap:.1g}"), limits.MAX_SECONDS) for gaps in (2, 6, 20, 60)]

    def _iterate_kind_atoms(self, action: Action, kinds: set[str]) -> Iterator[Atom]:
        for i, arg in enumerate(action.args[: self._arity[action.action]]):
            if get_object_kind(arg) in kinds:
                yield self.build_atom(action.action, i, get_object_kind(arg))

    def _list_sequences(self, length: int) -> list[tuple[Atom, ...]]:
        names = [[action.action for action in run] for run in self._runs]
        counts = Counter(tuple(run[i : i + length]) for run in names for i in range(len(run) - length))
        return [tuple(map(Atom, sequence)) for sequence in _select_frequent_items(counts)]

    def _iterate_uses(self, run: list[Action], n: int, object_id: str) -> Iterator[tuple[str, int, int]]:
        """Yield the earlier uses of `object_id` before action `n`, once per window that covers them (0 is `last`)."""
        for distance, earlier in enumerate(reversed(run[max(0, n - limits.HISTORY) : n])):
            if object_id in earlier.args[: self._arity[earlier.action]]:
                windows = (
                    [
                        window
                        for window in (1, _SHORT_WINDOW, _LONG_WINDOW, _FULL_WINDOW)
                        if distance <= window
                    ]
                    if distance
                    else [0]
                )
                yield from ((earlier.action, earlier.args.index(object_id), window) for window in windows)

    def _list_same_object_bodies(self) -> list[Body]:
        """Return bodies on an earlier action that shares an object with the last one."""
        counts: Counter[tuple[str, int, str, int, int]] = Counter()
        for run in self._runs:
            for n, action in enumerate(run):
                for i, arg in enumerate(action.args[: self._arity[action.action]]):
                    uses = {(name, j, max(window, 1)) for name, j, window in self._iterate_uses(run, n, arg)}
                    counts.update(
                        (action.action, i, *use) for use in uses if use[2] in (_SHORT_WINDOW, _FULL_WINDOW)
                    )
        return [
            (
                Term("last", (self.build_atom(name, i, X),)),
                Term(
                    "earlier",
                    (self.build_atom(earlier, j, X),),
                    actions=None if window == _FULL_WINDOW else window,
                ),
            )
            for name, i, earlier, j, window in _select_frequent_items(counts)
        ]

    def _list_time_of_day_terms(self) -> list[Term]:
        spans = [(start, hours) for hours in (6, 3) for start in range(0, 24, 2 if hours == 6 else 1)]
        if not self._has_unix_times:
            return []
        return [Term("time", minutes=(60 * start, 60 * ((start + hours) % 24))) for start, hours in spans]


def _select_frequent_items[T](counts: Counter[T], limit: int = _MAX_PER_FAMILY) -> list[T]:
    ranked = sorted(counts.items(), key=lambda item: (-item[1], repr(item[0])))
    return [item for item, count in ranked[:limit] if count >= _MIN_COUNT]
