"""Plans for the simulated person's chores. They are lazy, so each step reads the current house state."""

from collections.abc import Iterable, Iterator
from random import Random

from adapters.simulators.house import (
    CLOTHS,
    DEVICES,
    FOODS,
    KNIFE,
    MISCELLANEOUS_ITEMS,
    SHOES,
    Atom,
    House,
    get_storage_locations,
)

type Plan = Iterator[Atom]
# A sequence of intentions, each with the plan that fulfils it.
type Chore = Iterator[tuple[Atom, Plan]]


class ChorePlanner:
    def __init__(self, house: House, random: Random) -> None:
        self.house = house
        self.random = random

    def get_first_chore(self) -> Chore:
        yield from self._build_fetch_chore(CLOTHS[0])
        yield ("want_to_soak", CLOTHS[0]), self._plan_soak(CLOTHS[0], tap_first=False)

    def choose_chore(self) -> Chore:
        """Sample a kind of chore by weight, among those that have a candidate item, and then the item."""
        options = [
            (3, self._build_soak_chore, self._list_items_without("soaked", CLOTHS)),
            (3, self._build_clean_chore, [shoe for shoe in SHOES if self.house.has_state("dusty", shoe)]),
            (3, self._build_move_chore, list(MISCELLANEOUS_ITEMS)),
            (2, self._build_switch_on_chore, self._list_items_without("running", DEVICES)),
            (1, self._build_heat_chore, self._list_items_without("cooked", FOODS)),
            (1, self._build_cool_chore, self._list_items_without("frozen", FOODS)),
            (1, self._build_slice_chore, self._list_items_without("sliced", FOODS)),
        ]
        [(_, chore, items)] = self.random.choices(
            options, [weight if candidates else 0 for weight, _, candidates in options]
        )
        return chore(self.random.choice(items))

    def plan_cleanup(self) -> Plan:
        """Put down the held item, then switch off and close the current location. Follows every chore."""
        house = self.house
        if house.held_item:
            yield from self._plan_put(
                house.held_item, "countertop" if house.held_item == KNIFE else house.current_location
            )
        if house.has_state("running", house.current_location):
            yield "toggle_off", house.current_location
        if house.has_state("opened", house.current_location):
            yield "close", house.current_location

    def _list_items_without(self, state: str, items: Iterable[str]) -> list[str]:
        return [item for item in items if not self.house.has_state(state, item)]

    def _build_fetch_chore(self, item: str, destination: str | None = None) -> Chore:
        """Getting an item is an intention of its own, whatever follows. One that is at `destination` stays there."""
        location = self.house.location_by_item[item]
        if location != destination:
            intention = "want_to_open_to_get" if self.house.is_closed(location) else "want_to_pick_up"
            yield (intention, item), self._plan_pick_up(item)

    def _build_soak_chore(self, cloth: str) -> Chore:
        yield from self._build_fetch_chore(cloth, "sink")
        yield ("want_to_soak", cloth), self._plan_soak(cloth, tap_first=self.random.random() < 0.3)

    def _build_clean_chore(self, shoe: str) -> Chore:
        cloth = self.random.choice(CLOTHS)
        if not self.house.has_state("soaked", cloth):
            yield from self._build_soak_chore(cloth)
        yield from self._build_fetch_chore(cloth, "sink")
        yield ("want_to_clean", shoe), self._plan_tool_use(cloth, "clean", shoe)

    def _build_move_chore(self, item: str) -> Chore:
        location = self.house.location_by_item[item]
        destination = self.random.choice(
            [candidate for candidate in get_storage_locations(item) if candidate != location]
        )
        yield from self._build_fetch_chore(item)
        yield ("want_to_put", item), self._plan_put(item, destination)

    def _build_switch_on_chore(self, device: str) -> Chore:
        yield ("want_to_toggle_on", device), self._plan_switch_on(device)

    def _build_heat_chore(self, food: str) -> Chore:
        yield from self._build_fetch_chore(food, "stove")
        yield ("want_to_heat", food), self._plan_heat(food)

    def _build_cool_chore(self, food: str) -> Chore:
        yield from self._build_fetch_chore(food, "refrigerator")
        yield ("want_to_cool", food), self._plan_cool(food)

    def _build_slice_chore(self, food: str) -> Chore:
        if self.house.location_by_item[food] != "countertop":
            yield from self._build_fetch_chore(food)
            yield ("want_to_put", food), self._plan_put(food, "countertop")
        yield ("want_to_slice", food), self._plan_slice(food)

    def _plan_soak(self, cloth: str, tap_first: bool) -> Plan:
        if tap_first and self.house.held_item == cloth:
            yield from self._plan_appliance_start("sink")
        yield from self._plan_transfer(cloth, "sink")
        yield from self._plan_appliance_start("sink")
        yield "soak", cloth

    def _plan_switch_on(self, device: str) -> Plan:
        yield from self._plan_access(self.house.location_by_item[device])
        yield "toggle_on", device

    def _plan_heat(self, food: str) -> Plan:
        yield from self._plan_transfer(food, "stove")
        yield from self._plan_appliance_start("stove")
        yield "heat", food

    def _plan_cool(self, food: str) -> Plan:
        yield from self._plan_transfer(food, "refrigerator")
        yield from self._plan_move("refrigerator")
        if not self.house.is_closed("refrigerator"):
            yield "close", "refrigerator"
        yield "cool", food

    def _plan_slice(self, food: str) -> Plan:
        yield from self._plan_tool_use(KNIFE, "slice", food)

    def _plan_tool_use(self, tool: str, action: str, target: str) -> Plan:
        yield from self._plan_pick_up(tool)
        yield from self._plan_access(self.house.location_by_item[target])
        yield action, target, tool

    def _plan_transfer(self, item: str, location: str) -> Plan:
        if self.house.held_item == item:
            yield from self._plan_put(item, location)

    def _plan_pick_up(self, item: str) -> Plan:
        if self.house.held_item != item:
            location = self.house.location_by_item[item]
            yield from self._plan_access(location)
            yield "pick_up", item, location

    def _plan_put(self, item: str, location: str) -> Plan:
        yield from self._plan_access(location)
        yield "put", item, location

    def _plan_appliance_start(self, appliance: str) -> Plan:
        yield from self._plan_move(appliance)
        if not self.house.has_state("running", appliance):
            yield "toggle_on", appliance

    def _plan_access(self, location: str) -> Plan:
        yield from self._plan_move(location)
        if self.house.is_closed(location):
            yield "open", location

    def _plan_move(self, location: str) -> Plan:
        if self.house.current_location != location:
            yield "move_to", location
