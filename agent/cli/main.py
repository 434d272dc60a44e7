"""The command table, and the mapping from errors to exit codes."""

import logging
import os
import sys

import typer

from agent.cli.answer import answer
from agent.cli.ask import ask
from agent.cli.check import check
from agent.cli.convert import convert
from agent.cli.demo import demo
from agent.cli.effects import effects
from agent.cli.evaluate import evaluate
from agent.cli.explain import explain
from agent.cli.fit import fit
from agent.cli.forget import forget
from agent.cli.health import health
from agent.cli.init import init
from agent.cli.record import record
from agent.cli.replay import replay
from agent.cli.report import report
from agent.cli.run import run
from agent.cli.simulate import simulate
from agent.cli.smooth import smooth
from agent.cli.terminal import NoticeHandler, print_notice
from agent.cli.watch import watch
from rules.errors import UserError

# Plain help and tracebacks: rich ones are slow to load, and show local variables such as passwords.
app = typer.Typer(
    help="Infer what people intend from their actions, and tell a robot how to help. Try: intentd demo",
    epilog="""\b
From your own recording to a running daemon:
  intentd convert log.csv
  intentd init log.csv
  intentd run --config intentd.toml

Recordings are JSON events, CSV or TSV tables of actions and labels, car telemetry, tracks, HandMeThat
episodes, video segments, dialogues, or MQTT captures (from `record`, mosquitto_sub or MCAP).""",
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for command in (demo, init, run, replay, record, watch, simulate, convert, check, fit):
    app.command()(command)
app.command()(health)
app.command()(forget)
app.command()(explain)
app.command("eval")(evaluate)
app.command()(report)
app.command()(ask)
app.command()(smooth)
app.command()(effects)
app.command()(answer)


def main() -> None:
    """Exit with 0 on success, 2 for a usage or input error, and 1 for any other failure."""
    logging.getLogger("adapters").addHandler(NoticeHandler())
    logging.getLogger("adapters").setLevel(logging.INFO)
    try:
        try:
            sys.exit(app(sys.argv[1:] or ["--help"], prog_name="intentd", standalone_mode=False))
        finally:
            sys.stdout.flush()
    except typer.TyperException as error:
        print_notice(f"{error.format_message()} (--help lists the options)")
        sys.exit(2)
    except UserError as error:
        print_notice(*str(error).splitlines())
        sys.exit(2)
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            print_notice(str(error))
        os._exit(1)  # a normal exit would flush standard output, and print a second error
