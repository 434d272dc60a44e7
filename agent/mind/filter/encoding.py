"""Encodes events as the flat lists that the kernel reads, for live tracking and for learning."""

from datetime import datetime
from zoneinfo import ZoneInfo

from agent.mind.filter.objects import ObjectTable
from agent.mind.kernel.layout import IN_ALTERNATIVES, IN_CHANGES, UNLABELLED
from rules.compiler.program import Program
from rules.compiler.tables import NONE
from rules.events import MAX_ARGS, Action, ActionAlternative
from rules.syntax import nodes as s
from rules.world.store import Changes

_PADDING = [(0,) * (MAX_ARGS - n) for n in range(MAX_ARGS + 1)]
_MAX_TIMESTAMP = 2.5e11


class EventEncoder:
    def __init__(self, program: Program) -> None:
        model, names = program.model, program.names
        self._actions = {name: (n, len(model.symbols[name].types)) for n, name in enumerate(names.actions)}
        self._is_factorized = bool(model.settings.pace)
        self._unknown = (len(names.actions), 0)
        referenced = {
            atom.name for rule in model.get_statements(s.Rule) for term in rule.body for atom in term.atoms
        }
        self.fluents = {
            name: names.predicate[name] for name in model.get_names("fluent") if name in referenced
        }
        self._zone = None if model.settings.timezone == "UTC" else ZoneInfo(model.settings.timezone)

    def get_utc_offset(self, t: float) -> float:
        offset = self._zone and datetime.fromtimestamp(min(max(t, 0), _MAX_TIMESTAMP), self._zone).utcoffset()
        return offset.total_seconds() if offset else 0.0

    def encode_event(
        self, t: float, action: Action | None, changes: Changes, objects: ObjectTable
    ) -> list[float]:
        """Encode the person's own `action`, if any, and the `changes` to fluents that some rule reads."""
        event = [t, self.get_utc_offset(t) if self._zone else 0.0, UNLABELLED, NONE, 0, 0]
        if action:
            is_simple = not action.alternatives and action.action in self._actions
            for alternative in (action,) if is_simple else self._select_alternatives(action):
                if alternative.p > 0:
                    index, arity = self._actions.get(alternative.action, self._unknown)
                    event.append(index)
                    if arity:
                        event += map(objects.get_id, alternative.args[:arity])
                    event += _PADDING[arity if arity < len(alternative.args) else len(alternative.args)]
                    event.append(alternative.p)
                    event[IN_ALTERNATIVES] += 1
        for (name, args), p in changes.items():
            if name in self.fluents:
                event += (self.fluents[name], *map(objects.get_id, args), *_PADDING[len(args)], p)
                event[IN_CHANGES] += 1
        return event

    def _select_alternatives(self, action: Action) -> tuple[Action | ActionAlternative, ...]:
        """Drop unknown actions if there is a known alternative, since they have no likelihood to compare.

        A factorized model always drops them, since they would restart the hazard multipliers' time grid.
        """
        alternatives: tuple[Action | ActionAlternative, ...] = action, *action.alternatives
        known = tuple([x for x in alternatives if x.action in self._actions and x.p > 0])
        return known if known or self._is_factorized else alternatives
