"""Fixtures for the daemon's benchmarks: Mosquitto on loopback, daemon processes and a low-overhead client."""

import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count, islice
from pathlib import Path
from tempfile import mkdtemp
from time import sleep

from adapters.simulators.household import simulate
from agent.daemon.ops.admin_socket import send_request
from agent.protocol.address import NO_DELAY
from bench.speed import packets
from bench.speed.harness import INTENTD
from rules.events import Action, Fact
from tests.conftest import Mosquitto

PACK = "handmethat"
TIMEOUT = 300
TICK = b'"cause":"tick"'  # in a belief that answers no event


def simulate_household(stream: str, seed: int, events: int) -> list[Action | Fact]:
    return list(
        islice((item for item in simulate(stream, 1e9, seed) if isinstance(item, Action | Fact)), events)
    )


class RawMqttClient:
    """Publishes with QoS 1, and ignores the broker's acknowledgements."""

    def __init__(self, broker: Mosquitto, *filters: str) -> None:
        self._socket = socket.create_connection((broker.host, broker.port), TIMEOUT)
        self._socket.setsockopt(*NO_DELAY)
        self._buffer, self._ids = bytearray(), count()
        self.send(packets.encode_handshake(filters))
        while (packet := packets.pop_packet(self._buffer)) is None or packet[0] != packets.SUBACK:
            if packet is None:
                self._buffer += self._socket.recv(1 << 16)

    def encode_publish(self, topic: str, payload: bytes) -> bytes:
        return packets.encode_publish(topic, payload, 1 + next(self._ids) % 65535)

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def receive_messages(self, timeout: float = TIMEOUT) -> Iterator[packets.ReceivedMessage]:
        """Yield messages until none arrives for `timeout` seconds."""
        if self._socket.gettimeout() != timeout:
            self._socket.settimeout(timeout)
        try:
            while True:
                while packet := packets.pop_packet(self._buffer):
                    if packets.PUBLISH <= packet[0] <= packets.LAST_PUBLISH:
                        yield packets.decode_publish(packet[1])
                if not (data := self._socket.recv(1 << 16)):
                    raise SystemExit("the broker has closed the connection")
                self._buffer += data
        except TimeoutError:
            return

    def wait_for_message(self, topic: str, payload: bytes) -> None:
        if not any((item.topic, item.payload) == (topic, payload) for item in self.receive_messages()):
            raise SystemExit(f"{topic} did not receive {payload.decode()}")

    def close(self) -> None:
        self._socket.close()


class MonitoredProcess:
    """A subprocess whose CPU time and memory are read from Linux's /proc."""

    def __init__(self, command: list[str | Path], directory: Path, environment: dict[str, str]) -> None:
        self.directory, self.log = directory, directory.with_suffix(".log")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("INTENTD_")}
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(command, stderr=log, env=inherited | environment)

    def get_metrics(self) -> dict:
        return send_request(self.directory, {}, TIMEOUT)

    def wait_for_event_count(self, events: int) -> None:
        while (metrics := self.get_metrics())["events"] < events:
            if metrics["rejected"]:
                raise SystemExit(f"the daemon rejects events:\n{self.log.read_text()[-2000:]}")
            sleep(0.02)

    def get_cpu_seconds(self) -> float:
        """Include children that have exited, such as a snapshot's."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")

    def list_children(self) -> list[str]:
        return Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()

    def get_megabytes(self, include_children: bool = True) -> float:
        """Return the resident memory, plus the children's private memory if `include_children`."""
        private = (
            _read_kilobytes(pid, "smaps_rollup", "Private_")
            for pid in (self.list_children() if include_children else ())
        )
        return (_read_kilobytes(self.process.pid, "status", "VmRSS") + sum(private)) * 1024 / 1e6

    def stop(self) -> None:
        self.process.terminate()
        if self.process.wait(TIMEOUT):
            raise SystemExit(f"the daemon failed:\n{self.log.read_text()[-2000:]}")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


def _read_kilobytes(pid: int | str, file: str, field: str) -> int:
    try:
        lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    except FileNotFoundError, ProcessLookupError:  # a child that has just ended
        return 0
    return sum(int(line.split()[1]) for line in lines if line.startswith(field))


class Deployment:
    """A broker with the shipped configuration. Leaving `open_deployment` stops everything started here."""

    def __init__(self, directory: Path, stack: ExitStack) -> None:
        self.directory, self._stack = directory, stack
        self.broker = Mosquitto(directory)
        stack.callback(self.broker.stop)
        self.broker.start()

    def connect_client(self, *filters: str) -> RawMqttClient:
        client = RawMqttClient(self.broker, *filters)
        self._stack.callback(client.close)
        return client

    def start_process(self, name: str, *command: str | Path, **environment: str) -> MonitoredProcess:
        process = MonitoredProcess(list(command), self.directory / name, environment)
        self._stack.callback(process.kill)
        return process

    def start_daemon(
        self, model: str | Path = PACK, name: str = "state", **environment: str
    ) -> MonitoredProcess:
        options = "--model", model, "--broker", self.broker.url, "--state-dir", self.directory / name
        return self.start_process(name, *INTENTD, "run", *options, **environment)


@contextmanager
def open_deployment(parent_directory: Path) -> Iterator[Deployment]:
    with ExitStack() as stack:
        yield Deployment(Path(mkdtemp(dir=parent_directory)), stack)
