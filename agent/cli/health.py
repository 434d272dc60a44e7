"""`intentd health`."""

import json
import os

from typer import Exit

from agent.cli.options import Broker, Config, Prefix, StateDir
lazy from agent.daemon.ops.admin_socket import send_request
lazy from agent.daemon.settings import load_settings

TIMEOUT_SECONDS = 10.0


def health(
    state_dir: StateDir = None, config: Config = None, broker: Broker = None, prefix: Prefix = None
) -> None:
    """Print the health of the daemon on this machine.

    Give it the daemon's state directory, or the settings that determine it. Exits with 0 if the daemon is
    online and can write its journal, else with 1.

    \b
    intentd health --config intentd.toml
    """
    directory = load_settings(
        config, os.environ, state_dir=state_dir, broker=broker, prefix=prefix
    ).get_state_directory()
    try:
        response = send_request(directory, {}, TIMEOUT_SECONDS) or {
            "healthy": False,
            "trouble": f"no daemon runs in {directory}",
        }
    except OSError as error:
        response = {"healthy": False, "trouble": f"no answer from the daemon in {directory}: {error}"}
    print(json.dumps(response))
    raise Exit(0 if response["healthy"] else 1)
