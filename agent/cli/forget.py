"""`intentd forget`."""

import os
from typing import Annotated

from typer import Argument

from agent.cli.options import Broker, Config, Prefix, StateDir
from agent.cli.terminal import print_notice
from rules.errors import UserError
lazy from adapters.codec import check_stream
lazy from agent.daemon.journal.erasure import forget_offline
lazy from agent.daemon.ops.admin_socket import send_request
lazy from agent.daemon.settings import load_settings

REQUEST_TIMEOUT = 600.0


def forget(
    stream: Annotated[str, Argument(metavar="STREAM", help="The person or vehicle to forget.")],
    state_dir: StateDir = None,
    config: Config = None,
    broker: Broker = None,
    prefix: Prefix = None,
) -> None:
    """Erase one stream from the daemon's state, its journal and the broker's retained topics.

    A person in a scene, such as lobby:7, is also taken out of its frames.
    The daemon may be running or not. Give its state directory, or the settings from which that follows.

    \b
    intentd forget kitchen-1 --config intentd.toml
    """
    settings = load_settings(config, os.environ, state_dir=state_dir, broker=broker, prefix=prefix)
    directory = settings.get_state_directory()
    response = send_request(directory, {"forget": check_stream(stream)}, REQUEST_TIMEOUT)
    if response and "error" in response:
        raise OSError(f"{directory}: could not erase the stream: {response['error']}")
    if not (response["known"] if response else forget_offline(directory, stream)):
        raise UserError(f"{directory}: no file holds a stream {stream!r}; check its spelling")
    notice = (
        "" if response else " The daemon's next start ends its open triggers and clears its retained topics."
    )
    print_notice(f"Forgot {stream}.{notice}")
