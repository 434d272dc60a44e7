"""`intentd convert`."""

from agent.cli.garbage_collection import reduce_gc_frequency
from agent.cli.options import Files, ReadArguments, add_read_options
lazy from agent.cli.events import drop_scenes, get_batch_size, open_recordings, print_events


@add_read_options
def convert(files: Files, read_args: ReadArguments) -> None:
    """Print any supported recording as events.

    \b
    intentd convert episodes/ > events.jsonl
    intentd convert log.csv --column t=When --column action=What --unit t=dmy
    intentd convert drive.csv --column "speed=Vehicle Speed" --unit speed=km/h
    """
    reduce_gc_frequency()

    for name, events in open_recordings(files, read_args):
        print_events(drop_scenes(events), get_batch_size(name))
