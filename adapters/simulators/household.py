"""Simulates a person doing chores, with variable timing, errors and abandoned plans."""

from collections.abc import Iterator
from random import Random

from adapters.simulators.chores import Chore, ChorePlanner, Plan
from adapters.simulators.house import LOCATIONS, Atom, House
from rules.events import Action, Event, Fact, Label

# Per step.
ERROR_PROBABILITY = 0.06
ABANDON_PROBABILITY = 0.03
PAUSE_PROBABILITY = 0.05

_TIME_RESOLUTION = 0.001
_STEP_SIGMA = 0.2  # Of a step's log-normal duration, whose median is 1 s.
_PAUSE_SECONDS = (2.0, 6.0)
_REST_SECONDS = (1.0, 4.0)


def simulate(stream: str, seconds: float, seed: int) -> Iterator[Event]:
    """Yield the initial facts, then actions, labels and changed facts, in time order from 0."""
    for event in _HouseholdSimulator(stream, Random(f"{seed} {stream}")).generate_events():
        if event.t >= seconds:
            return
        if isinstance(event, Label) and event.until > seconds:
            event = Label(stream, event.t, seconds, event.intention, event.args)
        yield event


class _HouseholdSimulator:
    def __init__(self, stream: str, random: Random) -> None:
        self.stream = stream
        self.random = random
        self.house = House(random)
        self.planner = ChorePlanner(self.house, random)
        self.t = 0.0
        # The first chore has no errors, so that a demonstration produces an assist early.
        self.makes_errors = False

    def generate_events(self) -> Iterator[Event]:
        yield from (self._build_fact(fluent, True) for fluent in self.house.iter_facts())
        chore = self.planner.get_first_chore()
        while True:
            yield from self._attempt_chore(chore)
            self.makes_errors = True
            yield from map(self._perform_action, self.planner.plan_cleanup())
            self._advance_time(self.random.uniform(*_REST_SECONDS))
            yield from (self._build_fact(*change) for change in self.house.apply_drift(self.random))
            chore = self.planner.choose_chore()

    def _attempt_chore(self, chore: Chore) -> Iterator[Event]:
        for intention, plan in chore:
            # An action is judged by the belief after it. So the action that fulfils an intention, and thereby ends
            # it, lies outside its label, and also outside the next.
            onset = round(self.t + _TIME_RESOLUTION, 3)
            actions, finished = self._execute_plan(plan)
            until = round(self.t - _TIME_RESOLUTION, 3) if finished else self.t
            yield Label(self.stream, onset, until, intention[0], intention[1:])
            yield from actions
            if not finished:
                return

    def _execute_plan(self, plan: Plan) -> tuple[list[Action], bool]:
        actions: list[Action] = []
        for step in plan:
            if actions and self._sample_deviation(ABANDON_PROBABILITY):
                self._advance_time(self.random.uniform(*_REST_SECONDS))
                return actions, False
            if self._sample_deviation(ERROR_PROBABILITY):
                actions.extend(map(self._perform_action, self._sample_error_steps(step)))
            actions.append(self._perform_action(step))
        return actions, True

    def _sample_error_steps(self, step: Atom) -> list[Atom]:
        """Return a move to a wrong location, or the pick-up and return of a wrong item."""
        match step:
            case "move_to", location:
                return [
                    (
                        "move_to",
                        self.random.choice(
                            [p for p in LOCATIONS if p not in (location, self.house.current_location)]
                        ),
                    )
                ]
            case "pick_up", item, location:
                others = [
                    other
                    for other, other_location in self.house.location_by_item.items()
                    if other_location == location and other != item
                ]
                if others:
                    wrong = self.random.choice(others)
                    return [("pick_up", wrong, location), ("put", wrong, location)]
        return []

    def _perform_action(self, step: Atom) -> Action:
        self._advance_time(self.random.lognormvariate(0.0, _STEP_SIGMA))
        if self._sample_deviation(PAUSE_PROBABILITY):
            self._advance_time(self.random.uniform(*_PAUSE_SECONDS))
        self.house.apply_action(step)
        return Action(self.stream, self.t, step[0], step[1:])

    def _build_fact(self, fluent: Atom, holds: bool) -> Fact:
        return Fact(self.stream, self.t, fluent[0], holds, fluent[1:])

    def _sample_deviation(self, probability: float) -> bool:
        return self.makes_errors and self.random.random() < probability

    def _advance_time(self, seconds: float) -> None:
        self.t = round(self.t + seconds, 3)
