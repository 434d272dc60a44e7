"""The simulated house: the location and state of each item, and the effects of actions."""

from collections.abc import Iterator
from random import Random

# A name and its arguments: an action, an intention or a fluent.
type Atom = tuple[str, ...]

SURFACES = ("floor", "table", "countertop", "shelf", "sofa", "bed")
CLOSABLE_CONTAINERS = ("cabinet", "refrigerator")
CONTAINERS = (*CLOSABLE_CONTAINERS, "sink", "bathtub")
LOCATIONS = (*SURFACES, *CONTAINERS, "stove")

CLOTHS = ("rag#0", "rag#1", "dishtowel#0")
SHOES = ("shoe#0", "shoe#1", "sandal#0")
FOODS = ("apple#0", "melon#0", "fish#0", "bread#0")
DEVICES = ("modem#0", "printer#0")
MISCELLANEOUS_ITEMS = ("book#0", "book#1", "document#0", "cup#0", "plate#0")
KNIFE = "knife#0"

_STORAGE_LOCATIONS = {
    CLOTHS: ("bathtub", "shelf", "cabinet"),
    SHOES: ("floor", "bed"),
    FOODS: ("table", "countertop", "refrigerator"),
    DEVICES: ("table", "shelf"),
    MISCELLANEOUS_ITEMS: ("cabinet", "sofa", "table", "shelf", "bed"),
    (KNIFE,): ("countertop",),
}
# By action: the state of its first argument that it sets, and the value.
_EFFECTS = {
    "open": ("opened", True),
    "close": ("opened", False),
    "toggle_on": ("running", True),
    "toggle_off": ("running", False),
    "soak": ("soaked", True),
    "clean": ("dusty", False),
    "heat": ("cooked", True),
    "cool": ("frozen", True),
    "slice": ("sliced", True),
}
# Spontaneous changes, so that chores never run out: cloths dry, dust settles, food is replaced.
_DRIFTS = (
    ("soaked", CLOTHS, False),
    ("dusty", SHOES, True),
    ("running", DEVICES, False),
    *((state, FOODS, False) for state in ("cooked", "frozen", "sliced")),
)
_DRIFT_PROBABILITY = 0.1


def get_storage_locations(item: str) -> tuple[str, ...]:
    return next(locations for items, locations in _STORAGE_LOCATIONS.items() if item in items)


class House:
    def __init__(self, random: Random) -> None:
        self.current_location = "floor"
        self.held_item: str | None = None
        self.location_by_item = {
            item: random.choice(locations)
            for items, locations in _STORAGE_LOCATIONS.items()
            for item in items
        }
        self.location_by_item[CLOTHS[0]] = "bathtub"  # Not enclosed, so that the first soak comes quickly.
        self.states: set[Atom] = {("dusty", shoe) for shoe in SHOES}

    def has_state(self, state: str, item: str) -> bool:
        return (state, item) in self.states

    def is_closed(self, location: str) -> bool:
        return location in CLOSABLE_CONTAINERS and not self.has_state("opened", location)

    def iter_facts(self) -> Iterator[Atom]:
        yield "at", self.current_location
        for item, location in self.location_by_item.items():
            yield "inside" if location in CONTAINERS else "ontop", item, location
        yield from sorted(self.states)

    def apply_action(self, action: Atom) -> None:
        match action:
            case "move_to", location:
                self.current_location = location
            case "pick_up", item, _:
                self.held_item = item
                del self.location_by_item[item]
            case "put", item, location:
                self.held_item = None
                self.location_by_item[item] = location
            case name, item, *_:
                state, value = _EFFECTS[name]
                self._set_state(state, item, value)

    def apply_drift(self, random: Random) -> Iterator[tuple[Atom, bool]]:
        """Sample the spontaneous changes, and yield each changed fluent with its new value."""
        for state, items, value in _DRIFTS:
            for item in items:
                if self.has_state(state, item) != value and random.random() < _DRIFT_PROBABILITY:
                    self._set_state(state, item, value)
                    yield (state, item), value

    def _set_state(self, state: str, item: str, value: bool) -> None:
        (self.states.add if value else self.states.discard)((state, item))
