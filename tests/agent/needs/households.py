"""Synthetic recordings with planted routines."""

from functools import cache
from random import Random

from agent.learn.corpus import read_episodes
from agent.learn.needs import fit_needs
from rules.events import Action, End, Fact

START, LEAD_TIME, HORIZON = 1_767_571_200.0, 60.0, 600.0
ROUTINES = {"kitchen": ("bowl", "spoon"), "desk": ("pen",), "bathroom": ("towel", "comb"), "hall": ()}
PARTS = ("base", "axle", "wheel", "seat", "cabin", "roof", "lamp")


def generate_routines(count, seed=0, routines=ROUTINES):
    """Entering a room foretells its objects, which are picked up two minutes apart."""
    random, t, actions = Random(seed), START, []
    for _ in range(count):
        room = random.choice(sorted(routines))
        actions.append(Action("home", t, "enter", (room,)))
        for name in routines[room]:
            t += random.randrange(110, 130)
            actions.append(Action("home", t, "pick_up", (name,)))
        t += random.randrange(700, 1500)
    return actions


def generate_noise(count, seed):
    random, t, actions = Random(seed), START, []
    for _ in range(count):
        t += random.expovariate(1 / 120)
        actions.append(
            Action("home", t, random.choice(["pick_up", "wipe"]), (f"item{random.randrange(12)}",))
        )
    return actions


def generate_builds(count, seed=0):
    """Facts list four parts, which are attached in a fixed order. Each attachment takes 20 s."""
    random, events = Random(seed), []
    for index in range(count):
        t = 1000.0 * index
        parts = [f"{part}#{index}" for part in sorted(random.sample(PARTS, 4), key=PARTS.index)]
        events += [Fact("bench", t, "part", True, (part,)) for part in sorted(parts)]
        events += [
            Action("bench", t + 20 * i, "attach", (part,), until=t + 20 * i + 20)
            for i, part in enumerate(parts, 1)
        ]
        events.append(End("bench", t + 500, True))
    return events


@cache
def fit_routines():
    return fit_needs(read_episodes(generate_routines(200)), "pick_up", LEAD_TIME, HORIZON)


@cache
def fit_builds():
    return fit_needs(read_episodes(generate_builds(60)), "attach", 5, 60)
