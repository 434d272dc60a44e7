"""A robot for your own copy of the HandMeThat simulator. It fetches what intentd's `bring` assists name.

    intentd run --model handmethat &
    PYTHONPATH=HandMeThat:Jacinle python handmethat_robot.py EPISODE.json...

It runs in the simulator's environment, and needs only paho-mqtt besides. It publishes the simulator's text, and
reads nothing else of an episode.
"""

import argparse
import json
import re
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from queue import Empty, Queue
from statistics import fmean
from typing import Any, NamedTuple

import paho.mqtt.client as mqtt

STEP_LIMIT = 40  # the benchmark's
CONNECT_TIMEOUT = 10.0
SECONDS_PER_TRIP = 20.0  # of stream time, in which a step takes a second
_FAILURE_REPLIES = ("You are not able", "I can")

Assist = dict[str, Any]


class Outcome(NamedTuple):
    is_completed: bool
    step_count: int
    trip_count: int


class EpisodeEndedError(Exception):
    """The simulator has ended the episode, or the step limit is reached."""


class Link:
    """One stream's topics."""

    def __init__(self, host: str, port: int, prefix: str) -> None:
        self._prefix, self._stream = prefix, f"robot-{uuid.uuid4().hex[:8]}"
        self._assists: Queue[Assist] = Queue()
        subscriptions: Queue[bool] = Queue()
        self._client = client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        client.on_connect = lambda *_: client.subscribe(self._build_topic("assist"), qos=1)
        client.on_subscribe = lambda *_: subscriptions.put(True)
        client.on_message = lambda _client, _data, message: self._assists.put(json.loads(message.payload))
        client.connect(host, port)
        client.loop_start()
        subscriptions.get(timeout=CONNECT_TIMEOUT)

    def send_text(self, text: str) -> None:
        self._publish("handmethat", text)

    def send_feedback(self, assist: Assist, result: str, **fields: float) -> None:
        self._publish("feedback", json.dumps({"id": assist["id"], "result": result, **fields}))

    def wait_for_bring(self, timeout: float) -> Assist | None:
        """Return the next `bring` that has started and, as far as is known, not ended."""
        start = None
        try:
            while start is None or not self._assists.empty():
                if (assist := self._assists.get(timeout=timeout))["name"] == "bring":
                    start = assist if assist["state"] == "start" else None
        except Empty:
            return None
        return start

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def _publish(self, kind: str, payload: str) -> None:
        self._client.publish(self._build_topic(kind), payload, qos=1).wait_for_publish(CONNECT_TIMEOUT)

    def _build_topic(self, kind: str) -> str:
        return f"{self._prefix}/{kind}/{self._stream}"


class Robot:
    """Plays one episode. `step` takes a command, and returns the reply and whether the episode has ended."""

    def __init__(
        self, link: Link, step: Callable[[str], tuple[str, bool]], opening: str, timeout: float
    ) -> None:
        self._link, self._step, self._opening, self._timeout = link, step, opening, timeout
        self._place = "floor"
        self._closed: set[str] = set()
        self._assist: Assist | None = None
        self._step_count = self._trip_count = 0
        self._is_completed = False

    def play_episode(self) -> Outcome:
        self._read_text(self._opening)
        try:
            for assist in self._iter_assists():
                self._serve_assist(assist)
            self._run_command("stop")
        except EpisodeEndedError:
            pass
        return Outcome(self._is_completed, self._step_count, self._trip_count)

    def _iter_assists(self) -> Iterator[Assist]:
        """Yield each `bring`. While there is none, search the next place whose contents the opening omits."""
        places = re.findall(r"\ban? (\w+)", self._opening.partition("there is")[2].partition(".")[0])
        unsearched = [place for place in places if f"{place} you can see" not in self._opening]
        while True:
            if assist := self._link.wait_for_bring(self._timeout):
                yield assist
            elif unsearched:
                self._move_to(unsearched.pop(0))
                self._run_command("look")
                if self._place in self._closed:
                    self._open_holder(self._place)
                    self._run_command("look")
            else:
                return

    def _serve_assist(self, assist: Assist) -> None:
        name, holder, place = assist["args"]
        self._assist = assist
        self._trip_count += 1
        self._link.send_feedback(assist, "accepted", eta=SECONDS_PER_TRIP)
        self._move_to(place)
        self._open_holder(place)
        self._open_holder(holder)
        result = "failed"
        if self._run_command(f"pick up {name}" if holder == place else f"pick up {name} from {holder}"):
            self._move_to("human")
            # The right object ends the episode. The person keeps a wrong one, which frees the robot's hand.
            if self._run_command(f"give {name} to human"):
                result = "declined"
        self._assist = None
        self._link.send_feedback(assist, result)

    def _move_to(self, place: str) -> None:
        if place != self._place and self._run_command(f"move to {place}"):
            self._place = place

    def _open_holder(self, holder: str) -> None:
        if holder in self._closed:
            self._closed.remove(holder)
            self._run_command(f"open {holder}")

    def _run_command(self, command: str) -> bool:
        """Return whether the command succeeded."""
        reply, has_ended = self._step(command)
        self._step_count += 1
        self._is_completed = "You reach the goal" in reply
        if self._is_completed and self._assist:
            self._link.send_feedback(self._assist, "done")
        self._read_text(reply)
        if has_ended or self._step_count >= STEP_LIMIT:
            raise EpisodeEndedError
        return not reply.startswith(_FAILURE_REPLIES)

    def _read_text(self, text: str) -> None:
        self._closed.update(re.findall(r"\bclosed (?:(?:dusty|stained|toggled-o\w+) )*([\w#]+)", text))
        self._link.send_text(text)


def main() -> None:
    from data_generation.text_interface.env import HMTEnv  # type: ignore[import-not-found]

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("episodes", nargs="+", type=Path)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=1883)
    parser.add_argument("--prefix", default="intentd")
    parser.add_argument("--partial", action="store_true", help="see only the place where the robot stands")
    parser.add_argument("--timeout", type=float, default=2.0, help="seconds to wait for an assist")
    options = parser.parse_args()
    outcomes = []
    for path in options.episodes:
        simulator = HMTEnv(str(path), fully=not options.partial)
        link = Link(options.host, options.port, options.prefix)

        def step(command: str, simulator: Any = simulator) -> tuple[str, bool]:
            reply, _, has_ended, _ = simulator.step(command)
            return reply, has_ended

        outcomes.append(Robot(link, step, simulator.reset()[0], options.timeout).play_episode())
        link.close()
        print(path.name, outcomes[-1], flush=True)
    completed = [outcome for outcome in outcomes if outcome.is_completed]
    print(f"Completed {len(completed)} of {len(outcomes)} episodes.")
    if completed:
        first_count = sum(outcome.trip_count == 1 for outcome in completed)
        print(
            f"{first_count} on the first trip; {fmean(x.step_count for x in completed):.1f} steps on average."
        )


if __name__ == "__main__":
    main()
