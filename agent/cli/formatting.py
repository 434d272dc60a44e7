"""The daemon's outputs as lines of text, for `watch` and `demo`."""

from datetime import datetime
from heapq import nlargest

import msgspec
import typer

from agent.cli.terminal import escape_unprintable
from agent.client import Assist, Belief, Intention, OpenAssists, Output, Rejection, Status
from agent.protocol.topics import MIN_UNIX_TIME, PrintedMessage, build_topic
from rules.events import Action, format_ground_atom

BAR_WIDTH = 10
MAX_INTENTIONS = 2
MIN_PROBABILITY = 0.05

_COLOURS = {"action": "cyan", "intention": "yellow", "assist": "green", "rejected": "red", "status": "blue"}


def print_message(message: Output | Action) -> None:
    kind = _get_kind(message)
    typer.secho(format_line(message), fg=_COLOURS.get(kind), bold=kind in (Intention.kind, Assist.kind))


def format_line(message: Output | Action) -> str:
    origin = (
        "" if isinstance(message, Status | Rejection) else f"{format_time(message.t):>10}  {message.stream}"
    )
    return escape_unprintable(f"{origin:<20}  {_get_kind(message):<9}  {_describe_message(message)}")


def _get_kind(message: Output | Action) -> str:
    return "action" if isinstance(message, Action) else message.kind


def print_json(message: Output, prefix: str) -> None:
    if isinstance(message, Status):
        daemon = message.share.daemon if message.share else None
        line = PrintedMessage(
            build_topic(prefix, message.kind, daemon), _describe_message(Status(message.online))
        )
    else:
        stream = None if isinstance(message, Rejection) else message.stream
        line = PrintedMessage(build_topic(prefix, message.kind, stream), message)
    typer.echo(msgspec.json.encode(line))


def _describe_message(message: Output | Action) -> str:
    match message:
        case Action():
            return format_ground_atom(message.action, message.args) + (
                f" by {message.by}" if message.by else ""
            )
        case Belief():
            return _describe_belief(message)
        case Intention(state="started"):
            evidence = dict.fromkeys(event.action for reason in message.because for event in reason.events)
            because = f", because of {', '.join(evidence)}" if evidence else ""
            return f"started {message.intention} at {message.p:.2f}{because}"
        case Intention():
            reason = "" if message.reason == message.state else f": {message.reason}"
            return f"{message.state} {message.intention}{reason}"
        case Assist(state="start"):
            wait = message.needed_at - message.t
            purpose = f" for {message.intention}" if message.intention else ""
            return f"start {message.assist}{purpose}, needed in {wait:.1f} s"
        case Assist():
            return f"{message.state} {message.assist}: {message.reason}"
        case OpenAssists():
            return ", ".join(assist.assist for assist in message.assists) or "none"
        case Rejection():
            return f"{message.topic}: {message.reason}"
        case Status():
            partition = (
                f": {message.share.daemon}, for {', '.join(message.share.streams)}" if message.share else ""
            )
            return ("online" if message.online else "offline") + partition


def _describe_belief(belief: Belief) -> str:
    top_intentions = nlargest(MAX_INTENTIONS, belief.intentions.items(), key=lambda entry: entry[1])
    parts = [f"{format_bar(p)} {name}" for name, p in top_intentions if p >= MIN_PROBABILITY]
    parts.append(f"next {format_ground_atom(belief.next.action, belief.next.args)}")
    return "  ".join(parts) + ("  (stale)" if belief.stale else "") + ("  (paused)" if belief.paused else "")


def format_bar(probability: float) -> str:
    return f"{'#' * round(probability * BAR_WIDTH):.<{BAR_WIDTH}} {probability:.2f}"


def format_time(t: float) -> str:
    return datetime.fromtimestamp(t).strftime("%H:%M:%S.%f")[:-5] if t > MIN_UNIX_TIME else f"{t:.1f} s"
