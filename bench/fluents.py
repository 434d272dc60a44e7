"""The event calculus: its speed beside ProbLog's, and the handmethat pack against the simulator's own scenes.

python bench/fluents.py speed
python bench/fluents.py scenes DIRECTORY   whole HandMeThat episodes, one per .json file
"""

import json
import random
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

lazy from problog import get_evaluatable
lazy from problog.program import PrologString

from adapters.handmethat.documents import Episode
from adapters.payloads import convert_value
from adapters.recordings import read_events
from adapters.simulators import household
from rules.events import Action, Fact
from rules.load import load_model, parse_model
from rules.world.axioms import Axioms
from rules.world.state import World

LOCATIONS = "garden", "kitchen", "garage"
PAPER = """
action arrive(person, place). fluent located(person, place). initially located(bob, garden).
0.87 :: arrive(P, L) initiates located(P, L). 0.87 :: arrive(P, L) terminates located(P, _).
"""
PAPER_IN_PROBLOG = """
holds_at(F, T) :- initially(F), \\+ clipped(0, F, T).
holds_at(F, T) :- initiated_at(F, S), S < T, \\+ clipped(S, F, T).
clipped(S, F, T) :- terminated_at(F, U), S < U, U < T.
0.87 :: initiated_at(located(P, L), T) :- happens_at(arrive(P, L), T).
0.87 :: terminated_at(located(P, D), T) :- happens_at(arrive(P, _), T), location(D).
initially(located(bob, garden)). location(garden). location(kitchen). location(garage).
"""
SCENERY = {
    "at",
    "holding",
    "asked",
    "surface",
    "specified",
    "shut_off",
}  # not in the simulator's list of objects


def make_arrivals(count: int) -> list[Action]:
    rng = random.Random(0)
    return [Action("s", t, "arrive", ("bob", rng.choice(LOCATIONS)), 0.95) for t in range(1, count + 1)]


def measure_cpu_seconds(job: Callable[[], object], rounds: int) -> float:
    """Return the median CPU time, which is least affected by other load."""
    times = []
    for _ in range(rounds):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return median(times)


def time_per_event(axioms: Axioms, before: Sequence[Action], events: Sequence[Action], ask: bool) -> float:
    world = World(axioms)
    for event in before:
        world.apply_action(event)

    def apply_events() -> None:
        for event in events:
            world.apply_action(event)
            if ask:
                world.probability("located", "bob", "kitchen")

    return measure_cpu_seconds(apply_events, 9) / len(events)


def query_problog(events: Sequence[Action]) -> float:
    lines = [f"{x.p} :: happens_at(arrive(bob, {x.args[1]}), {x.t})." for x in events]
    query = f"query(holds_at(located(bob, kitchen), {len(events) + 1}))."
    source = PrologString("\n".join([PAPER_IN_PROBLOG, *lines, query]))
    (p,) = get_evaluatable("ddnnf").create_from(source).evaluate().values()
    return float(p)


def measure_speed() -> None:
    axioms, events = Axioms(parse_model(PAPER)), make_arrivals(100)
    world = World(axioms)
    for event in events:
        world.apply_action(event)
    print(
        f"P after 100 events: {world.probability('located', 'bob', 'kitchen')}, ProbLog {query_problog(events)}"
    )
    theirs, ours = (
        measure_cpu_seconds(lambda: query_problog(events), 3),
        time_per_event(axioms, events, make_arrivals(1000), ask=True),
    )
    print(
        f"ProbLog's query {theirs:.3f} s, an event and a query {ours * 1e6:.1f} us: {theirs / ours:,.0f} times"
    )
    print(
        f"after 100,000 events {time_per_event(axioms, make_arrivals(100_000), make_arrivals(1000), True) * 1e6:.1f} us"
    )
    unique = Axioms(parse_model(PAPER + "unique located(P, _)."))
    print(
        f"with `unique`, as one group {time_per_event(unique, events, make_arrivals(300), True) * 1e6:.1f} us"
    )
    pack = Axioms(load_model("handmethat"))
    actions = [event for event in household.simulate("s", 3000, 0) if isinstance(event, Action)]
    print(f"handmethat, certain events {time_per_event(pack, actions, actions, False) * 1e6:.1f} us")
    uncertain = [Action("s", x.t, x.action, x.args, 0.9) for x in actions[:300]]
    print(
        f"handmethat, each event 0.9 likely {time_per_event(pack, uncertain, uncertain, False) * 1e6:.1f} us"
    )


def compare_scenes(directory: str) -> None:
    axioms, wrong, total = Axioms(load_model("handmethat")), 0, 0
    paths = sorted(Path(directory).glob("*.json"))
    for path in paths:
        world = World(axioms)
        for event in read_events(str(path), "handmethat"):
            if isinstance(event, Fact) or (isinstance(event, Action) and event.by is None):
                world.apply_event(event)
        document = json.loads(path.read_text())
        at_request = convert_value(
            document | {"initial_object_dict": document["current_object_dict"]}, Episode
        )
        expected = {(x.fluent, x.args) for x in at_request.iter_initial_fluents() if x.fluent not in SCENERY}
        actual = {fluent for fluent, p in world.facts.items() if p == 1 and fluent[0] not in SCENERY}
        wrong, total = wrong + len(expected ^ actual), total + len(expected)
        if expected != actual:
            print(f"{path.name}: missed {sorted(expected - actual)}, added {sorted(actual - expected)}")
    print(f"{len(paths)} episodes, {total} fluents, {wrong} wrong")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["speed"]:
            measure_speed()
        case ["scenes", directory]:
            compare_scenes(directory)
        case _:
            sys.exit(__doc__)
