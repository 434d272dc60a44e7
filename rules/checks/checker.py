"""The checks shared by all statement types. Each raises a RuleError with its source location."""

from collections.abc import Iterable

from rules import limits
from rules.model import Model
from rules.syntax import nodes as s
from rules.syntax.source import suggest_name


class Checker:
    def __init__(self, model: Model, pending_need: str | None = None) -> None:
        self.model = model
        self.pending_need = pending_need
        self.location = s.SourceLocation()
        self._seen_keys: set[object] = set()

    def require(self, condition: bool, message: str, atom: s.Atom | None = None) -> None:
        if not condition:
            raise self.model.source.build_error(
                atom.location if atom and atom.location.line else self.location, message
            )

    def require_once(self, key: object, subject: str, atom: s.Atom | None = None) -> None:
        self.require(key not in self._seen_keys, f"{subject} is given twice; keep one", atom)
        self._seen_keys.add(key)

    def is_new(self, effect: str, part: object) -> bool:
        """Return whether `part` is unchecked. The rules of a long file share head and body objects."""
        key = effect, id(part)
        is_new = key not in self._seen_keys
        self._seen_keys.add(key)
        return is_new

    def require_range(self, value: float | None, low: float, high: float, subject: str) -> None:
        if value is not None and not low <= value <= high:
            self.require(False, f"{subject} must be from {low:g} to {high:g}")

    def require_duration(self, seconds: float | None, subject: str, low: float = limits.MIN_SECONDS) -> None:
        self.require_range(seconds, low, limits.MAX_SECONDS, f"{subject}, in seconds,")

    def require_declaration(self, atom: s.Atom, *sorts: str, bare: bool = False) -> None:
        symbol = self.model.symbols.get(atom.name)
        if symbol is None:
            hint = suggest_name(atom.name, self.model.get_names(*sorts)) or f"; add `{sorts[0]} {atom.name}.`"
            self.require(False, f"{atom.name} is not declared{hint}", atom)
            return
        expected = " or ".join(sorts)
        self.require(symbol.sort in sorts, f"{atom.name} is declared `{symbol.sort}`, not {expected}", atom)
        self.require(not (bare and atom.args), f"write {atom.name} without arguments here", atom)
        declared = f"{atom.name}({', '.join(symbol.types)})" if symbol.types else f"{atom.name}, without any"
        is_valid = len(atom.args) in (0, len(symbol.types))
        self.require(is_valid, f"wrong number of arguments; it is declared as {declared}", atom)

    def require_bound(self, atom: s.Atom, binders: Iterable[s.Atom], scope: str) -> None:
        known = {variable for binder in binders for variable in binder.variables}
        for arg in atom.args:
            if isinstance(arg, s.Variable):
                self.require(arg in known, f"{arg.name} has no value; it must also appear in {scope}", atom)

    def require_all_arguments(self, atom: s.Atom) -> None:
        is_valid = len(atom.args) == len(self.model.symbols[atom.name].types)
        self.require(is_valid, f"give the arguments of {atom.name}", atom)

    def require_distinct_variables(self, atom: s.Atom) -> None:
        is_valid = len(set(atom.variables)) + atom.args.count(s.ANY) == len(atom.args)
        self.require(is_valid, f"the arguments of {atom.name} must be different variables here", atom)

    def require_bound_inequalities(self, body: tuple[s.Term, ...], binders: list[s.Atom]) -> None:
        for term in body:
            self.require_bound(s.Atom("!=", term.sides), binders, "another condition, outside `not`")

    def require_not_spatial(self, *atoms: s.Atom) -> None:
        for atom in atoms:
            remedy = f"{atom.name} follows from the tracks alone; declare a fluent of another name"
            self.require(atom.name not in self.model.relations, remedy, atom)
