"""Logging to standard error, as text or as JSON lines."""

import sys

import structlog
from structlog.typing import Processor


def configure_logs(level: str, log_format: str) -> None:
    # Values are quoted, as they hold users' text. Tracebacks are plain, as richer ones show local variables.
    text_renderer = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty(), repr_native_str=True, exception_formatter=structlog.dev.plain_traceback
    )
    json_renderers: list[Processor] = [
        structlog.processors.format_exc_info,
        structlog.processors.JSONRenderer(),
    ]
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso"),
            *(json_renderers if log_format == "json" else [text_renderer]),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
