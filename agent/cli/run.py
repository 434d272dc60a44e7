"""`intentd run`."""

import os
import signal
from functools import partial
from typing import Annotated

from typer import Option

from agent.cli.options import Broker, Config, Detail, ModelOption, Paths, Prefix, StateDir, UiPort, UiSend
from rules.errors import UserError
lazy from agent.view.server import serve_page


def run(
    model: ModelOption = None,
    broker: Broker = None,
    config: Config = None,
    prefix: Prefix = None,
    detail: Detail = False,
    paths: Paths = None,
    state_dir: StateDir = None,
    metrics_port: Annotated[
        int | None, Option(metavar="P", help="Serve Prometheus metrics on this port.")
    ] = None,
    ui: Annotated[bool, Option("--ui", help="Serve the live page on loopback.")] = False,
    ui_port: UiPort = None,
    ui_send: UiSend = False,
) -> None:
    """Run the daemon, until SIGTERM or Ctrl-C. SIGHUP reloads the model.

    Options override INTENTD_* variables, which override the file. Give a password as INTENTD_PASSWORD,
    since other users of the machine can read a command line.

    \b
    intentd run --model handmethat --broker mqtt://127.0.0.1:1883
    intentd run --config intentd.toml --ui
    """
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until there is a model to reload

    from agent.cli.compilation import block_import, open_tracker
    from agent.daemon.ops import garbage_collection

    # structlog imports rich for tracebacks that the daemon does not use.
    with garbage_collection.pause_collection(), block_import("rich"):
        from agent.daemon.core.trackers import TrackerRouter, load_trackers
        from agent.daemon.journal.directory import lock_directory
        from agent.daemon.journal.model_cache import load_cached_model
        from agent.daemon.ops.logs import configure_logs
        from agent.daemon.process import run_daemon
        from agent.daemon.settings import Settings, load_settings

    def read_settings() -> Settings:
        options = {"model": model, "broker": broker, "prefix": prefix, "detail": detail or None}
        return load_settings(
            config, os.environ, paths=paths, state_dir=state_dir, metrics_port=metrics_port, **options
        )

    def load_models() -> TrackerRouter:
        return preloaded.pop() if preloaded else load_trackers(read_settings(), open_tracker, load_model)

    settings = read_settings()
    if ui_send and settings.output_prefix:
        raise UserError("--ui-send would reach the live daemon too; leave it out with `output_prefix`")
    configure_logs(settings.log_level, settings.log_format)
    load_model = partial(load_cached_model, directory=settings.get_state_directory())
    # Load now, to reject an invalid model before the state directory is created. The kernel needs no cffi.
    with garbage_collection.pause_collection(), block_import("cffi"):
        preloaded = [load_trackers(settings, open_tracker, load_model)]
    page = None
    if ui or ui_send or ui_port is not None:
        page = partial(serve_page, settings=settings, port=ui_port, can_send=ui_send)
    with lock_directory(settings.get_state_directory()) as directory:
        run_daemon(settings, directory, load_models, page)
