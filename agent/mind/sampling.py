"""Streams sampled from any model, with their true intentions as labels."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

import msgspec

from agent.mind.filter.engine import Engine
from agent.mind.filter.objects import ObjectTable
from agent.mind.filter.primitives import END_OF_STREAM, FIRST_NEW_SERIAL, NEW_OBJECTS, sample_next_event
from rules.events import Action, Event, Label
from rules.limits import KINDS
from rules.model import Model
from rules.syntax import nodes as s
from rules.world.state import World


def sample(model: Model, streams: int, seconds: float, seed: int) -> Iterator[Event]:
    """Yield `streams` streams that each run from 0 to `seconds`, in time order."""
    random = Random(seed)
    # Actions are sampled without recogniser noise, which is added afterwards.
    engine = Engine(
        Model(
            replace(x, drop=0, confuse=0, false=0) if isinstance(x, s.Noise) else x for x in model.statements
        )
    )
    for index in range(streams):
        name = f"sim-{index}"
        actions, labels = _sample_stream(engine, name, seconds, random)
        events: list[Action | Label] = [*labels, *_add_noise(model, name, actions, seconds, random)]
        resolution = model.settings.resolution or 1e-6
        for event in sorted(events, key=lambda event: event.t):
            times = {"t": event.t} | ({"until": event.until} if isinstance(event, Label) else {})
            yield msgspec.structs.replace(
                event, **{key: round(round(t / resolution) * resolution, 6) for key, t in times.items()}
            )


def _sample_stream(
    engine: Engine, name: str, seconds: float, random: Random
) -> tuple[list[Action], list[Label]]:
    arrays, world, objects = engine.create_arrays(), World(engine.axioms), ObjectTable(engine.names)
    for n in range(int(NEW_OBJECTS)):
        object_id = objects.ids[f"object#{n}"] = (FIRST_NEW_SERIAL + n) * KINDS
        objects.names[object_id] = f"object#{n}"
    actions: list[Action] = []
    labels: list[Label] = []
    active: dict[int, Label] = {}
    changes, result = dict(world.facts), 0
    while result != END_OF_STREAM:
        arrays = arrays.ensure_fluent_capacity(len(changes))
        engine.write_event(engine.encoder.encode_event(seconds, None, changes, objects))
        result = sample_next_event(engine.program.tables, engine.workspaces, *arrays, random.getrandbits(31))
        t, changes = float(arrays.clock["now"][0]), {}
        if result >= 0:
            ids = engine.workspaces["update"]["alternatives"]["args"][0, 0, : engine.action_arities[result]]
            args = engine.get_object_names(ids.tolist(), objects)
            actions.append(Action(name, t, engine.names.actions[result], args))
            changes = world.apply_action(actions[-1])
        if engine.names.intentions:
            n, slots = engine.workspaces["sampler"]["state"][0].item()
            for intention, _, _, bound in slots[:n].tolist():
                args = engine.get_object_names(bound[: engine.intention_arities[intention]].tolist(), objects)
                start = active[intention].t if intention in active else t
                active[intention] = Label(name, start, t, engine.names.intentions[intention], args)
            slot_count = 0 if result == END_OF_STREAM else arrays.states["n"][0]
            continuing = arrays.states["slots"]["intention"][0, :slot_count]
            labels += [
                msgspec.structs.replace(active.pop(x), until=t) for x in list(active) if x not in continuing
            ]
    return actions, labels


def _add_noise(
    model: Model, name: str, actions: list[Action], seconds: float, random: Random
) -> list[Action]:
    noise, names = model.noise, model.get_names("action")

    def sample_false_report(t: float) -> Action:
        action = random.choice(names)
        args = tuple(f"object#{random.randrange(int(NEW_OBJECTS))}" for _ in model.symbols[action].types)
        return Action(name, t, action, args)

    reported = [
        sample_false_report(a.t) if random.random() < noise.confuse else a
        for a in actions
        if random.random() >= noise.drop
    ]
    t = 0.0
    while noise.false and (t := t + random.expovariate(noise.false)) < seconds:
        reported.append(sample_false_report(t))
    return reported
