"""`intentd simulate`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated

from typer import Argument, Option

from agent.cli.garbage_collection import reduce_gc_frequency
from agent.cli.options import MODEL_HELP, ModelOption, Seed, check_positive_number
from rules.errors import UserError
lazy from adapters.simulators import driver, household, pedestrian
lazy from agent.cli.cell import simulate_shift
lazy from agent.cli.compilation import announce_compile, open_tracker
lazy from agent.cli.events import print_events
lazy from agent.mind.filter.primitives import is_cached
lazy from agent.mind.sampling import sample
lazy from rules.events import Event
lazy from rules.load import is_pack, load_model
lazy from rules.scenes import Scene


def simulate(
    name: Annotated[str | None, Argument(metavar="[M]", help=f"{MODEL_HELP}  [default: handmethat]")] = None,
    model: ModelOption = None,
    seconds: Annotated[
        float, Option(metavar="N", callback=check_positive_number, help="The length of each stream.")
    ] = 300,
    streams: Annotated[int, Option(min=1, metavar="N", help="How many people to simulate.")] = 1,
    seed: Seed = 0,
    sample: Annotated[
        bool, Option("--sample", help="Draw from the rules, also where the pack has a simulator.")
    ] = False,
) -> None:
    """Generate events, labelled with the true intentions.

    The handmethat, driving, cell and pedestrian packs have simulators that know nothing of their rules. The
    cell's arm obeys the pack's assists, and pedestrian prints frames of tracks, without labels. Any other model
    is sampled.

    \b
    intentd simulate driving --seconds 600 > drive.jsonl
    intentd simulate my.rules --streams 20 | intentd replay - --model my.rules
    """
    reduce_gc_frequency()

    if name and model:
        raise UserError("give the model once, as M or as --model M")
    print_events(simulate_events(name or model or "handmethat", streams, seconds, seed, sample))


def simulate_events(
    model: str, streams: int, seconds: float, seed: int, from_rules: bool = False
) -> Iterator[Event | Scene]:
    """Yield one stream after another, each in time order."""
    simulators: dict[str, tuple[str, Callable[[str, float, int], Iterator[Event | Scene]]]] = {
        "handmethat": ("home", household.simulate),
        "driving": ("car", driver.simulate),
        "pedestrian": ("lobby", pedestrian.simulate_frames),
    }
    if model == "cell" and is_pack(model) and not from_rules:
        simulators[model] = "cell", partial(simulate_shift, open_tracker(load_model(model)))
    if model in simulators and is_pack(model) and not from_rules:
        stream_prefix, simulator = simulators[model]
        for index in range(streams):
            # Strided, so that neighbouring seeds share no stream.
            yield from simulator(f"{stream_prefix}-{index + 1}", seconds, seed + (index << 32))
    else:
        loaded_model = load_model(model)
        if not is_cached("sample_next_event"):
            announce_compile("sampler")
        yield from sample(loaded_model, streams, seconds, seed)
