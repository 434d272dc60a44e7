"""Real parts for the tests: Mosquitto on a free loopback port, and `intentd` as a process."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from agent.daemon.mqtt.embedded import find_free_port

ROOT = Path(__file__).parent.parent
TIMEOUT = 60
RECURSION_LIMIT = sys.getrecursionlimit()


@pytest.fixture(autouse=True)
def reset_recursion_limit(request):
    """Importing ProbLog raises it for the whole process, but only the tests that use ProbLog should see that."""
    sys.setrecursionlimit(10_000 if request.path.parent.name == "world" else RECURSION_LIMIT)


class Mosquitto:
    """The broker with the shipped configuration, on another port. It can be stopped and started again."""

    def __init__(self, directory):
        self.host, self.port = "127.0.0.1", find_free_port()
        self.url = f"mqtt://{self.host}:{self.port}"
        self.directory = directory
        self.process = None

    def start(self, *settings):
        program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin")
        assert program, "Mosquitto is missing: `make test` installs it"
        shipped = (
            (ROOT / "deploy/mosquitto.conf").read_text().replace("listener 1883", f"listener {self.port}")
        )
        # Started by root, it would change to a user who cannot read the test's files.
        lines = [shipped, *(["user root"] if os.geteuid() == 0 else []), *settings, ""]
        (self.directory / "mosquitto.conf").write_text("\n".join(lines))
        with open(self.directory / "mosquitto.log", "a") as log:
            self.process = subprocess.Popen([program, "-c", self.directory / "mosquitto.conf"], stderr=log)
        deadline = time.monotonic() + TIMEOUT
        while self.process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex((self.host, self.port)) == 0:
                    return
            time.sleep(0.01)
        pytest.fail(f"Mosquitto did not start:\n{(self.directory / 'mosquitto.log').read_text()}")

    def stop(self):
        if self.process is not None:
            self.process.terminate()
            self.process.wait(TIMEOUT)
            self.process = None


@pytest.fixture
def stopped_mosquitto(tmp_path):
    broker = Mosquitto(tmp_path)
    yield broker
    broker.stop()


@pytest.fixture
def mosquitto(stopped_mosquitto):
    stopped_mosquitto.start()
    return stopped_mosquitto


class Command:
    """`intentd ARGS` in a process of its own, free of the developer's INTENTD_* settings and state."""

    def __init__(self, state_home):
        self.started = []
        self.state_home = state_home

    def __call__(self, *args, input=None, env=None):
        process = self.start(*args, env=env, stdin=subprocess.PIPE)
        # Long enough for the kernel's first compile, when the tests are run without `make`.
        stdout, stderr = process.communicate(input, timeout=5 * TIMEOUT)
        return subprocess.CompletedProcess(args, process.returncode, stdout, stderr)

    def start(self, *args, env=None, **options):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("INTENTD_")}
        process = subprocess.Popen(
            [sys.executable, "-m", "agent.cli", *map(str, args)],
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options,
            env=inherited | {"XDG_STATE_HOME": str(self.state_home)} | (env or {}),
            cwd=ROOT,
        )
        self.started.append(process)
        return process

    def kill_all(self):
        for process in self.started:
            with process:
                process.kill()


@pytest.fixture
def intentd(tmp_path_factory):
    command = Command(tmp_path_factory.mktemp("state"))
    yield command
    command.kill_all()


@pytest.fixture
def set_machine_zone():
    with pytest.MonkeyPatch.context() as patch:

        def set_machine_zone(name):
            patch.setenv("TZ", name)
            time.tzset()

        yield set_machine_zone
    time.tzset()
