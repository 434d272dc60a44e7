"""`intentd report`."""

import math
from pathlib import Path
from typing import Annotated

from typer import Option

from agent.cli.episodes import build_episodes
from agent.cli.events import open_recordings
from agent.cli.garbage_collection import reduce_gc_frequency
from agent.cli.options import MODEL_HELP, Files, ReadArguments, add_read_options
from agent.cli.progress import show_progress
from agent.cli.terminal import print_notice
from agent.output_files import check_outputs, write_outputs
from rules.errors import UserError
lazy from agent.cli.compilation import open_tracker
lazy from agent.learn.encoder import has_weights, require_torch
lazy from agent.learn.paths.storage import forecaster_for
lazy from agent.mind.tracker import Tracker
lazy from agent.view.attention import compute_attention_maps
lazy from agent.view.bundle import build_report_html
lazy from agent.view.report import ReportBuilder
lazy from agent.view.scores import compute_scores
lazy from rules.load import load_model

_MAX_LISTED = 10


@add_read_options
def report(
    files: Files,
    model: Annotated[str, Option("--model", "-m", metavar="M", help=MODEL_HELP)],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The page.")] = Path("report.html"),
    only: Annotated[list[str] | None, Option(metavar="NAME", help="Show this stream; repeatable.")] = None,
    start: Annotated[float | None, Option("--from", metavar="T", help="Show from this time on.")] = None,
    end: Annotated[float | None, Option("--to", metavar="T", help="Show up to this time.")] = None,
    *,
    read_args: ReadArguments,
) -> None:
    """Write one web page that shows what a model makes of recordings.

    With labels it also has calibration, confusion and lead times, and with an encoder its attention.

    \b
    intentd report friday.jsonl --model home.rules -o friday.html
    intentd report month/ --model driving --only car-7 --from 3600 --to 4200
    """
    reduce_gc_frequency()

    loaded_model = load_model(model)
    check_outputs([output], [*files, model])
    recordings = open_recordings(files, read_args, loaded_model)
    events = [event for _, items in recordings for event in items]
    tracker = open_tracker(loaded_model)
    span = -math.inf if start is None else start, math.inf if end is None else end
    builder = ReportBuilder(tracker, only or (), span, forecaster_for(model))
    with show_progress("Replaying") as progress:
        builder.replay_events(events, progress)
        entries = [entry for entry in builder.entries if entry.timeline.curves]
        if not entries:
            remedy = (
                "check --only, --from and --to" if events and (only or start or end) else "check the files"
            )
            raise UserError(f"{', '.join(files)}: there is no action to show; {remedy}")
        progress.set_stage("Scoring")
        episodes = build_episodes([("", iter(events))], None, loaded_model)
        scores = compute_scores(loaded_model, episodes, progress)
    timelines, notes = [entry.to_document() for entry in entries], _build_notes(builder, tracker)
    if has_weights(model):
        try:
            require_torch()
            maps = compute_attention_maps(
                loaded_model, model, [entry.timeline for entry in entries], episodes
            )
            timelines = [
                timeline | {"attention": cells} for timeline, cells in zip(timelines, maps, strict=True)
            ]
        except UserError as error:
            notes.append(f"The encoder is left out: {error}")
    names = ", ".join(Path(file).name for file in files[:_MAX_LISTED])
    title = f"{names} with the model {Path(model).name}"
    page = build_report_html({"title": title, "notes": notes, "timelines": timelines, "scores": scores})
    write_outputs({output: page.encode()})
    truncation_notes = [
        f"{entry.timeline.stream} is shown up to t={entry.timeline.end:.0f}; use --from for more."
        for entry in entries
        if entry.is_truncated
    ]
    print_notice(*notes, *truncation_notes, f"Wrote {output}.")


def _build_notes(builder: ReportBuilder, tracker: Tracker) -> list[str]:
    notes = [
        f"{count} events were refused: {reason}."
        for reason, count in builder.rejection_counts.most_common(_MAX_LISTED)
    ]
    if builder.omitted_streams:
        notes.append(
            f"{len(builder.omitted_streams)} streams are left out in whole or part; name them with --only."
        )
    if tracker.unknown:
        names = ", ".join(action for action, _ in tracker.unknown.most_common(_MAX_LISTED))
        notes.append(f"The model does not know these actions: {names}")
    return notes
