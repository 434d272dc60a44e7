"""`intentd explain`."""

import os
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated

from typer import Argument, Option

from agent.cli.options import Broker, Config, Prefix, StateDir
from agent.cli.terminal import escape_unprintable
from rules.errors import UserError
from rules.events import Feedback
lazy from agent.daemon.core.outbox import Trigger, is_start
lazy from agent.daemon.journal.audit import AuditTrail, read_audit_trail
lazy from agent.daemon.journal.database import JOURNAL
lazy from agent.daemon.settings import load_settings
lazy from agent.mind.messages import Assist

type Field = tuple[str, str]  # a label and its text


def explain(
    trigger_id: Annotated[str, Argument(metavar="ID", help="The id of an assist or an intention.")],
    state_dir: StateDir = None,
    config: Config = None,
    broker: Broker = None,
    prefix: Prefix = None,
    model_text: Annotated[
        bool, Option("--model-text", help="Print the rule file that gave the trigger instead.")
    ] = False,
) -> None:
    """Print why a past assist or intention started, and how it ended.

    The daemon may be running or not. Give its state directory, or the settings that determine it.

    \b
    intentd explain 5f0c2a9e41d7b3c8 --state-dir /var/lib/intentd
    """
    settings = load_settings(config, os.environ, state_dir=state_dir, broker=broker, prefix=prefix)
    path = settings.get_state_directory() / JOURNAL
    if not path.is_file():
        raise UserError(f"{path.parent}: there is no journal here; give the daemon's --state-dir or --config")
    trail = read_audit_trail(path, trigger_id)
    if not model_text:
        lines = [f"{label:<10} {text}" for label, text in _list_fields(trail)]
    elif trail.models:
        lines = next(iter(trail.models.values())).text.removesuffix("\n").split("\n")
    else:
        raise UserError(f"{path}: it does not hold the model of the trigger {trigger_id}")
    for line in lines:
        print(escape_unprintable(line))


def _list_fields(trail: AuditTrail) -> Iterator[Field]:
    is_open = has_heading = False
    for _, wall, message, is_applied in trail.records:
        time = datetime.fromtimestamp(wall).astimezone().isoformat(" ", "milliseconds")
        if isinstance(message, Feedback):
            eta = "" if message.eta is None else f", eta {message.eta:g} s"
            yield "feedback", f"{time}  {message.result}{eta}{'' if is_applied else ' (rejected)'}"
            continue
        is_open = is_start(message)
        if is_open or not has_heading:
            has_heading = True
            yield from _list_heading_fields(message, trail)
        if is_open:
            yield from _list_reason_fields(message)
            yield "start", f"{time}  t={message.t:.3f}, p={message.p:g}"
        else:
            yield "ending", f"{time}  t={message.t:.3f}, {message.state}: {message.reason}"
    if is_open:
        yield "ending", "none yet"


def _list_heading_fields(trigger: Trigger, trail: AuditTrail) -> Iterator[Field]:
    yield trigger.kind, trigger.assist if isinstance(trigger, Assist) else trigger.intention
    yield "stream", trigger.stream
    stored = trail.models.get(trigger.model or "")
    yield "model", f"{trigger.model} ({stored.name})" if stored else trigger.model or "not recorded"
    if isinstance(trigger, Assist) and trigger.intention:
        yield "intention", trigger.intention + (f", p={trigger.intention_p:g}" if trigger.intention_p else "")


def _list_reason_fields(start: Trigger) -> Iterator[Field]:
    for reason in start.because or ():
        yield "rule", f"line {reason.line}: {reason.rule}" if reason.line else reason.rule
        if reason.text:
            yield "because", reason.text
        for condition, p in (reason.conditions or {}).items():
            yield "condition", f"{condition} = {p:g}"
        for event in reason.events:
            yield "evidence", f"t={event.t:.3f}  {event.action}" + (f" (id {event.id})" if event.id else "")
