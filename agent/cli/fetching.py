"""The options of `fit` and `eval --split` that request a learned need."""

from typing import Annotated

from typer import BadParameter, Option

from rules.errors import UserError
from rules.events import normalize_name
lazy from agent.learn.fetch import FetchRequest
lazy from rules.syntax.parser import parse_duration


def _parse_duration_option(text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise BadParameter(str(error)) from None


FetchOption = Annotated[
    str | None, Option(metavar="ACTION", help="Learn when to fetch the object that ACTION will take.")
]
LeadTimeOption = Annotated[
    float | None,
    Option(metavar="D", parser=_parse_duration_option, help="How long the robot needs, such as 60s."),
]
HorizonOption = Annotated[
    float | None,
    Option(
        metavar="D",
        parser=_parse_duration_option,
        help="How early an object is still welcome, such as 30min.",
    ),
]


def build_fetch_request(
    action: str | None, lead_time: float | None, horizon: float | None
) -> FetchRequest | None:
    if action is None and (lead_time is not None or horizon is not None):
        raise UserError("--lead-time and --horizon need --fetch ACTION")
    return None if action is None else FetchRequest(normalize_name(action), lead_time, horizon)
