"""`intentd fit`."""

from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from typer import Option

from agent.cli.episodes import WindowOption
from agent.cli.events import open_recordings
from agent.cli.fetching import FetchOption, HorizonOption, LeadTimeOption, build_fetch_request
from agent.cli.garbage_collection import reduce_gc_frequency
from agent.cli.options import Cluster, Files, ReadArguments, add_read_options
from agent.cli.paths import cut_training_windows, train_path_weights
from agent.cli.progress import show_progress
from agent.cli.terminal import print_notice
from agent.cli.timezones import select_fit_timezone
from agent.output_files import check_outputs, write_outputs
from rules.clock import MIN_UNIX_TIME
from rules.errors import UserError
from rules.events import Event, Label, Signals
from rules.scenes import Scene
lazy from agent.cli.compilation import announce_learner_compile
lazy from agent.learn import fit as learning
lazy from agent.learn.cluster import on_cluster
lazy from agent.learn.corpus import read_episodes, read_training_events
lazy from agent.learn.encoder import get_weights_path, require_torch
lazy from agent.learn.encoder.storage import serialize_encoder
lazy from agent.learn.encoder.training import fit_encoder
lazy from agent.learn.fetch import (
    FetchRequest,
    NeedStatements,
    add_learned_needs,
    check_fetch_action,
    split_need_statements,
)
lazy from agent.learn.paths.storage import paths_beside
lazy from agent.learn.scenes import (
    build_default_relations,
    derive_relations,
    has_relations,
    prune_unused_relations,
)
lazy from rules.comments import attach_comments
lazy from rules.load import load_model
lazy from rules.model import Model
lazy from rules.syntax.nodes import SignalFluent
lazy from rules.syntax.printer import format_rule_file


class FitOptions(NamedTuple):
    """The options of `intentd fit` that affect the model."""

    intentions: int = 0
    rules: str | None = None
    keep_rules: bool = False
    # Quoted, since NamedTuple evaluates annotations, which would import the learners for every command.
    fetch: "FetchRequest | None" = None  # noqa: UP037
    search: Literal["columns", "transformer"] | None = None
    encoder: bool = False
    paths: bool = False
    window: tuple[float, float] | None = None
    cluster: str | None = None


@add_read_options
def fit(
    files: Files,
    output: Annotated[Path, Option("--output", "-o", metavar="OUT.rules", help="Where to write the model.")],
    rules: Annotated[str | None, Option(metavar="M", help="A .rules file or pack to start from.")] = None,
    keep_rules: Annotated[bool, Option("--keep-rules", help="Fit only the parameters of --rules.")] = False,
    intentions: Annotated[
        int, Option(metavar="N", min=0, show_default=False, help="Find N intentions that have no labels.")
    ] = 0,
    fetch: FetchOption = None,
    lead_time: LeadTimeOption = None,
    horizon: HorizonOption = None,
    search: Annotated[
        Literal["columns", "transformer"] | None,
        Option(help="Tracks: how to find spatial rules; columns by default."),
    ] = None,
    encoder: Annotated[
        bool, Option("--encoder", help="Also train the attention encoder; needs torch.")
    ] = False,
    paths: Annotated[bool, Option("--paths", help="Tracks: also train path forecasts; needs torch.")] = False,
    window: WindowOption = None,
    cluster: Cluster = None,
    *,
    read_args: ReadArguments,
) -> None:
    """Learn a model from recordings.

    \b
    intentd fit log.jsonl -o home.rules
    intentd fit log.jsonl --fetch pick_up --lead-time 60s --horizon 30min -o home.rules
    intentd fit unlabelled.jsonl --intentions 8 -o home.rules
    intentd fit log.jsonl --rules mine.rules --keep-rules -o weighted.rules
    """
    if keep_rules and (intentions or not rules):
        raise UserError("--keep-rules needs --rules, and cannot find --intentions")
    check_outputs([output], files)
    if encoder:
        require_torch()
        check_outputs([get_weights_path(output)], files)
    if paths:
        check_outputs([paths_beside(output)], files)
    request = build_fetch_request(fetch, lead_time, horizon)
    options = FitOptions(intentions, rules, keep_rules, request, search, encoder, paths, window, cluster)
    warnings: list[str] = []
    model, contents = fit_recordings(files, read_args, output, options, warnings.append)
    if warnings and rules and output.is_file() and Path(rules).is_file() and output.samefile(rules):
        backup = next(path for index in count(1) if not (path := Path(f"{output}.{index}.bak")).exists())
        write_outputs(
            {backup: output.read_bytes()} | contents, templates=dict.fromkeys([backup, *contents], output)
        )
        warnings.append(f"the previous version is saved as {backup}")
    else:
        write_outputs(contents, templates=dict.fromkeys(contents, output))
    print_notice(*(f"{rules}: {warning}" for warning in warnings))
    print_notice(
        f"Wrote {len(model.statements):,} statements to {output}; `intentd check {output}` sums them up."
    )


def _read_events(files: list[str], read_args: ReadArguments, model: Model | None) -> list[Event | Scene]:
    """Signals can fill the memory, so they are kept only for a model's fluents or, in a second pass, for labels."""

    def read_files(signals: bool) -> list[Event | Scene]:
        recordings = open_recordings(files, read_args, model)
        return read_training_events((event for _, events in recordings for event in events), signals)

    is_rereadable = all(Path(file).is_file() or Path(file).is_dir() for file in files)
    if not is_rereadable or (model and model.get_statements(SignalFluent)):
        return read_files(signals=True)
    events = read_files(signals=False)
    return read_files(signals=True) if {Label, Signals} <= set(map(type, events)) else events


def fit_recordings(
    files: list[str],
    read_args: ReadArguments,
    output: Path,
    options: FitOptions,
    warn: Callable[[str], None] = print_notice,
) -> tuple[Model, dict[Path, bytes]]:
    """Return the fitted model and the contents of its files: the weights, then `output`. Write nothing."""
    reduce_gc_frequency()
    initial_model, need_statements = None, NeedStatements()
    if options.rules:
        given = load_model(options.rules, options.fetch.action if options.fetch else None)
        initial_model, need_statements = split_need_statements(attach_comments(given), options.fetch)
        need_statements = need_statements._replace(weight_files=given.weight_files)
    timezone = select_fit_timezone(read_args.timezone, initial_model)
    is_machine_zone = not (read_args.timezone or (initial_model and initial_model.has_timezone))
    events = _read_events(files, read_args._replace(timezone=timezone), initial_model)
    episodes = read_episodes(
        derive_relations(events, initial_model or build_default_relations()), options.window
    )
    windows = (
        cut_training_windows([event for event in events if isinstance(event, Scene)])
        if options.paths
        else None
    )
    if not initial_model and has_relations(episodes):
        initial_model = build_default_relations()
    announce_learner_compile()
    if options.fetch:
        check_fetch_action(options.fetch.action, episodes)
    contents = {}
    with on_cluster(options.cluster), show_progress("Fitting") as bar:
        model = learning.fit(
            episodes,
            initial_model,
            options.intentions,
            options.keep_rules,
            bar.set_stage,
            options.search,
            events,
            warn,
            timezone,
        )
        if not options.rules:
            model = prune_unused_relations(model)
        if windows:
            bar.set_stage("Training path forecasts")
            contents[paths_beside(output)] = train_path_weights(windows)
        if options.encoder:
            bar.set_stage("Training the encoder")
            if model.relations:  # The fit may have changed their kernels.
                episodes = read_episodes(derive_relations(events, model), options.window)
            model, network = fit_encoder(model, episodes, bar, refine_rules=not options.keep_rules)
            contents[get_weights_path(output)] = serialize_encoder(network, model)
        if options.fetch:
            bar.set_stage("Learning when to fetch")
        model = add_learned_needs(model, need_statements, episodes, options.fetch, output)
    has_dates = any(action.t >= MIN_UNIX_TIME for episode in episodes for action in episode.actions[:1])
    if is_machine_zone and has_dates and model.uses_time_of_day:
        print_notice(
            f"The model reads the time of day in this machine's zone, {timezone}. "
            "If the recordings were made in another, give --timezone NAME."
        )
    if model.weight_files and output.exists() and not output.is_file():
        raise UserError(f"{output}: a learned need is stored beside its rule file; give a file name")
    contents |= {output.resolve().with_name(name): data for name, data in model.weight_files.items()}
    return model, contents | {output: format_rule_file(model.statements).encode()}
