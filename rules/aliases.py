"""Translate the normalised names of events to a model's own spelling of them."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from rules.events import MINUS, Action, Control, Fact, Label, Signals, normalize_name
from rules.model import Model
from rules.syntax.nodes import Comparison, Share, SignalFluent, Slope

_SIGN = re.compile(rf"(?:(?<=_)|^){MINUS}(?=[0-9])")


class NameAliases:
    """A model may spell a name in another Unicode form, or without the sign of a number.

    Release 0.2.0 fitted `floor -1` as `floor_1`. A model that has any signed name distinguishes the two.
    """

    def __init__(self, model: Model) -> None:
        comparisons = (c for x in model.get_statements(SignalFluent) for c in (x.start, x.stop) if c)
        names = {*model.symbols, *_list_signals(comparisons)}
        aliases = {normalize_name(name): name for name in sorted(names) if not name.isascii()}
        if not any(map(_SIGN.search, names)):
            for name in sorted(names):
                for separator in re.finditer(r"(?:^_|(_)_?)(?=[0-9])", name):
                    prefix = name[: separator.end(1)] if separator[1] else ""
                    aliases[normalize_name(prefix + MINUS + name[separator.end() :])] = name
        self._aliases = {alias: name for alias, name in aliases.items() if alias not in names}

    def __bool__(self) -> bool:
        return bool(self._aliases)

    def translate_event[T](self, event: T) -> T:
        aliases = self._aliases
        if isinstance(event, Action):
            if event.action in aliases or event.alternatives:
                others = tuple(replace(x, action=aliases.get(x.action, x.action)) for x in event.alternatives)
                return replace(event, action=aliases.get(event.action, event.action), alternatives=others)
        elif isinstance(event, Fact) and event.fluent in aliases:
            return replace(event, fluent=aliases[event.fluent])
        elif isinstance(event, Label | Control) and event.intention in aliases:
            return replace(event, intention=aliases[event.intention])
        elif isinstance(event, Signals) and not aliases.keys().isdisjoint(event.signals):
            return replace(event, signals={aliases.get(name, name): x for name, x in event.signals.items()})
        return event


def _list_signals(comparisons: Iterable[Comparison]) -> Iterator[str]:
    for comparison in comparisons:
        match comparison.signal:
            case str() as signal:
                yield signal
            case Slope(signal):
                yield signal
            case Share(conditions):
                yield from _list_signals(conditions)
