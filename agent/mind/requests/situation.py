"""The scene and the person's actions at the time of a request."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from agent.mind.requests.model import KindDescription, RequestSettings
from rules.events import get_object_kind
from rules.world.store import Ground

type Property = tuple[str, str]  # an attribute, a relation or NOUN, with its value
type ObjectSet = frozenset[str]

NOUN = ""
_UNKNOWN_KIND = KindDescription((), ())
_MAX_NESTING = 4


class SceneObject(NamedTuple):
    kind: str
    relation: str
    holder: str
    place: str  # the outermost holder
    nouns: tuple[Property, ...]  # the most general first, and its kind last
    modifiers: tuple[Property, ...]  # its position and its attributes


class Situation:
    def __init__(
        self,
        settings: RequestSettings,
        facts: Iterable[Ground],
        actions: Sequence[Ground],
        words: Iterable[Property],
    ) -> None:
        """`facts` hold now, `actions` are the person's own, and `words` are the constraints of the request."""
        self.settings = settings
        self.actions = actions
        self.words = frozenset(words)
        vocabulary = settings.vocabulary
        self._positions: dict[str, Property] = {}
        self._values: dict[tuple[str, str], str] = {}
        self.unsearched_count = 0
        for name, args in facts:
            if name in vocabulary.relations and len(args) == 2:
                self._positions[args[0]] = name, args[1]
            elif args:
                self._values[name, args[0]] = args[1] if len(args) > 1 else "yes"
                self.unsearched_count += name == vocabulary.unsearched
        self.objects = {name: self._build_object(name) for name in sorted(self._positions)}
        self.names_by_kind: dict[str, list[str]] = defaultdict(list)
        self._names_by_property: dict[Property, set[str]] = defaultdict(set)
        for name, item in self.objects.items():
            self.names_by_kind[item.kind].append(name)
            for item_property in item.nouns + item.modifiers:
                self._names_by_property[item_property].add(name)
        self.matching_names = self.find_objects(self.words)
        self.transfers = [(args[0], args[1]) for args in self.list_arguments(vocabulary.put) if len(args) > 1]
        self.opened_holders = [args[0] for args in self.list_arguments(vocabulary.open)]
        self.last_action, last_args = actions[-1] if actions else ("", ())
        moves = self.list_arguments(vocabulary.move)
        self.place = moves[-1][0] if moves else self.get_place(last_args[-1]) if last_args else ""

    def list_arguments(self, action: str) -> list[tuple[str, ...]]:
        return [args for name, args in self.actions if name == action and args]

    def find_objects(self, properties: Iterable[Property]) -> ObjectSet:
        """Return the objects that have all of `properties`."""
        name_sets = sorted((self._names_by_property[x] for x in properties), key=len)
        return frozenset(set.intersection(*name_sets) if name_sets else self.objects)

    def get_place(self, name: str) -> str:
        for _ in range(_MAX_NESTING):
            if name in self._positions:
                name = self._positions[name][1]
        return name

    def is_closed(self, holder: str) -> bool:
        opened = self.settings.vocabulary.opened
        description = self.settings.kinds.get(get_object_kind(holder), _UNKNOWN_KIND)
        return opened in description.attributes and (opened, holder) not in self._values

    def is_within_reach(self, name: str) -> bool:
        """Whether the person's latest move or opening may have been a step towards the object."""
        item = self.objects[name]
        if self.last_action == self.settings.vocabulary.open and self.opened_holders:
            return self.opened_holders[-1] in (item.holder, item.place)
        return item.place == self.place

    def _build_object(self, name: str) -> SceneObject:
        kind, position = get_object_kind(name), self._positions[name]
        description = self.settings.kinds.get(kind, _UNKNOWN_KIND)
        nouns = tuple((NOUN, noun) for noun in (*description.categories, kind))
        attributes = ((x, self._values.get((x, name), "no")) for x in description.attributes)
        return SceneObject(kind, *position, self.get_place(name), nouns, (position, *attributes))
