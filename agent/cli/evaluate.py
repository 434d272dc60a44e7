"""`intentd eval`."""

from pathlib import Path
from typing import Annotated

from typer import Option
lazy import msgspec

from agent.cli.episodes import WindowOption, build_episodes
from agent.cli.events import open_recordings
from agent.cli.fetching import FetchOption, HorizonOption, LeadTimeOption, build_fetch_request
from agent.cli.garbage_collection import reduce_gc_frequency
from agent.cli.options import MODEL_HELP, Cluster, Files, ReadArguments, add_read_options
from agent.cli.paths import score_forecasters, tee_recordings
from agent.cli.progress import show_progress
from agent.cli.terminal import escape_unprintable, print_notice
from agent.cli.timezones import select_fit_timezone
from rules.errors import UserError
from rules.events import Event
from rules.scenes import Scene
lazy from agent.cli.compilation import announce_learner_compile, prepare_tracker_import
lazy from agent.learn import evaluation
lazy from agent.learn import fit as learning
lazy from agent.learn.cluster import on_cluster
lazy from agent.learn.corpus import Episode
lazy from agent.learn.encoder import has_weights, require_torch, scoring, storage
lazy from agent.learn.evaluation.comparison import compare_decisions
lazy from agent.learn.evaluation.report import SECOND_MODEL, Report, split_episodes
lazy from agent.learn.evaluation.table import format_table
lazy from agent.learn.fetch import FetchRequest, NeedStatements, add_learned_needs, check_fetch_action
lazy from agent.learn.split import split_by_time
lazy from agent.learn.workers import on_processes
lazy from rules.load import load_model
lazy from rules.model import Model


@add_read_options
def evaluate(
    files: Files,
    models: Annotated[
        list[str] | None, Option("--model", "-m", metavar="M", help=f"{MODEL_HELP} Give two to compare them.")
    ] = None,
    split: Annotated[
        float | None, Option(metavar="F", help="Fit on this first share of the actions, and score the rest.")
    ] = None,
    fetch: FetchOption = None,
    lead_time: LeadTimeOption = None,
    horizon: HorizonOption = None,
    train: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="What the baselines learn from.  [default: FILE, as they go]"),
    ] = None,
    window: WindowOption = None,
    json: Annotated[bool, Option("--json", help="Print one JSON object instead of a table.")] = False,
    cluster: Cluster = None,
    *,
    read_args: ReadArguments,
) -> None:
    """Score a model on recordings, beside simple baselines.

    \b
    intentd eval friday.jsonl --model home.rules --train monday.jsonl
    intentd eval log.jsonl --split 0.8 --fetch pick_up
    intentd eval shift.jsonl --model old.rules --model new.rules
    """
    reduce_gc_frequency()
    names, request = models or [], build_fetch_request(fetch, lead_time, horizon)
    _check_arguments(names, split, train, request is not None)
    loaded_models = [load_model(name) for name in names]
    first_model = loaded_models[0] if loaded_models else None
    recorded: list[Event | Scene] = []
    with on_cluster(cluster):
        recordings = open_recordings(files, read_args, first_model)
        episodes = build_episodes(tee_recordings(recordings, recorded), window, first_model)
        training = build_episodes(open_recordings(train, read_args, first_model), None) if train else None
        announce_learner_compile()
        if split is not None:
            training, episodes = split_by_time(episodes, split)
            loaded_models = [_fit_model(training, request, select_fit_timezone(read_args.timezone, None))]
        jobs = 0 if cluster else len(split_episodes(episodes))
        with prepare_tracker_import(), on_processes(jobs), show_progress("Scoring") as progress:
            report = evaluation.evaluate(loaded_models[0], episodes, training, progress)
            for second_model in loaded_models[1:]:
                second_episodes = build_episodes([("", iter(recorded))], window, second_model)
                scores = evaluation.evaluate(
                    second_model, second_episodes, None, progress, baselines=False
                ).methods
                report.methods = {
                    "model": report.methods["model"],
                    SECOND_MODEL: scores["model"],
                } | report.methods
                report.differences = compare_decisions(loaded_models, recorded)
    if names:
        _add_network_scores(report, names[0], loaded_models[0], episodes, recorded)
    print(
        msgspec.json.encode(report).decode()
        if json
        else "\n".join(map(escape_unprintable, format_table(report)))
    )


def _check_arguments(
    models: list[str], split: float | None, train: list[str] | None, has_fetch: bool
) -> None:
    if split is None and not 1 <= len(models) <= 2:
        raise UserError("give --model M, two of them to compare, or --split 0.8 to fit one")
    if split is None and has_fetch:
        raise UserError("--fetch applies to the model that --split fits; add --split 0.8 in place of --model")
    if split is not None and (models or train):
        raise UserError("--split fits its own model and baselines; leave out --model and --train")
    if split is not None and not 0 < split < 1:
        raise UserError(f"--split must be between 0 and 1, not {split:g}")


def _fit_model(episodes: list[Episode], request: FetchRequest | None, timezone: str) -> Model:
    if request:
        check_fetch_action(request.action, episodes)
    with show_progress("Fitting") as progress:
        model = learning.fit(episodes, progress=progress.set_stage, timezone=timezone)
        return add_learned_needs(model, NeedStatements(), episodes, request, Path("model"))


def _add_network_scores(
    report: Report, name: str, model: Model, episodes: list[Episode], recorded: list[Event | Scene]
) -> None:
    """Score the path forecaster and the encoder that lie beside the model."""
    report.paths = score_forecasters(name, model, recorded)
    if has_weights(name):
        try:
            require_torch()
            report.methods["encoder"] = scoring.score_encoder(
                model, storage.load_encoder(model, name), episodes
            )
        except UserError as error:
            print_notice(f"The encoder is left out: {error}")
