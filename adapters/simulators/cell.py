"""Simulates an assembly cell in closed loop, independently of any rules.

Two workers build gearboxes in two variants. One arm brings the parts in `RACK_PARTS` to their trays, and a worker
whose part is missing asks for it and waits. The caller commands the arm, so its decisions change what happens next.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count
from random import Random

from rules.events import Action, End, Event, Feedback, Label

WORKERS = ("ann", "bo")
VARIANTS = {
    "build_light": "mount housing, mount shaft_s, mount gear_s, grease, mount cover_s, screw, pack",
    "build_heavy": "mount housing, mount shaft_l, mount gear_l, mount bearing, grease, mount cover_l, screw, "
    "test, pack",
}
RACK_PARTS = frozenset({"gear_s", "gear_l", "bearing", "cover_s", "cover_l"})
TRAY_CAPACITY = 2  # a further part displaces the oldest, and `pack` empties the tray

_VARIANT_WEIGHTS = (0.6, 0.4)
_STEP_TIME = 12.0  # s, the median
_STEP_SIGMA = 0.3  # of its logarithm
_ASK_DELAY = 1.0  # s, until a worker presses the request button
_ASK_INTERVAL = 20.0  # s
_ACCEPT_DELAY = 0.2  # s
_FETCH_TIME = 6.0  # s, the median
_FETCH_SIGMA = 0.15
_RETRACT_TIME = 1.0  # s, after a fetch is aborted
_FAILURE_PROBABILITY = 0.05
_MEAN_TRIP_INTERVAL = 120.0  # s, of the light curtain
_TRIP_TIME = (1.0, 4.0)  # s
_DROP_PROBABILITY = 0.05
_CONFUSION_PROBABILITY = 0.03
_FALSE_ACTION_RATE = 0.003  # per second and worker

type Step = tuple[str, tuple[str, ...]]
type _Process = Iterator[float]  # yields the seconds until it continues

_PLANS: dict[str, list[Step]] = {
    name: [(action, tuple(args)) for action, *args in map(str.split, steps.split(","))]
    for name, steps in VARIANTS.items()
}
_ALL_STEPS = sorted({step for plan in _PLANS.values() for step in plan})


@dataclass
class Worker:
    stream: str
    tray: list[str] = field(default_factory=list)
    remaining_steps: list[tuple[Step, float]] = field(default_factory=list)  # of this product, with durations
    busy_until: float = 0.0
    waiting_since: float | None = None
    requested_part: str | None = None
    waits: list[float] = field(default_factory=list)  # in seconds, one for each missing part
    product: tuple[float, str] | None = None  # when the present one was begun, and its variant


@dataclass
class Fetch:
    id: str
    worker: Worker
    part: str
    is_accepted: bool = False


class AssemblyCell:
    """One shift. Call `advance` at each `next_time`, and `start_fetch` and `cancel_fetch` in between."""

    def __init__(self, scene: str, seconds: float, seed: int) -> None:
        self.t = 0.0
        self.workers = {f"{scene}:{name}": Worker(f"{scene}:{name}") for name in WORKERS}
        self.fetch: Fetch | None = None  # until the arm has reported its result
        self.is_blocked = False
        self.is_over = False
        self.double_booking_count = 0
        self.blocked_start_count = 0
        self.delivery_count = 0
        self._events: list[Event] = []
        self._queue: list[tuple[float, int, _Process]] = []
        self._order = count()
        self._arm_process: _Process | None = None
        self._is_aborting = False
        self._worker_processes: dict[str, _Process] = {}
        # Each source of randomness has its own generator, so that all controllers meet the same shift.
        self._arm_random = Random(f"{seed} arm")
        self._schedule_process(self._end_shift(), seconds)
        self._schedule_process(self._run_curtain(Random(f"{seed} curtain")))
        for name, worker in zip(WORKERS, self.workers.values(), strict=True):
            recognizer_random = Random(f"{seed} {name} recognizer")
            process = self._run_worker(worker, Random(f"{seed} {name}"), recognizer_random)
            self._worker_processes[worker.stream] = process
            self._schedule_process(process)
            self._schedule_process(self._report_false_actions(worker, Random(f"{seed} {name} false")))

    @property
    def next_time(self) -> float:
        return math.inf if self.is_over else self._queue[0][0]

    def advance(self, t: float) -> list[Event]:
        """Simulate up to `t`, and return what the sensors and the arm report, with the true labels."""
        while self.next_time <= t:
            self.t, _, process = heappop(self._queue)
            if (delay := next(process, None)) is not None:
                self._schedule_process(process, delay)
        self.t = max(self.t, t)
        events, self._events = self._events, []
        return events

    def start_fetch(self, id: str, stream: str, part: str) -> None:
        """A command that arrives while the arm is busy, or behind the curtain, is counted and fails."""
        fetch = Fetch(id, self.workers[stream], part)
        if self.fetch or self.is_blocked:
            self.double_booking_count += self.fetch is not None
            self.blocked_start_count += self.is_blocked
            self._schedule_process(self._refuse_fetch(fetch))
        else:
            self.fetch = fetch
            self._is_aborting = False
            self._replace_arm_process(self._run_fetch(fetch))

    def cancel_fetch(self, id: str) -> None:
        if self.fetch is None or self.fetch.id != id or self._is_aborting:
            return
        if self.fetch.is_accepted:
            self._is_aborting = True
            self._replace_arm_process(self._abort_fetch(self.fetch))
        else:
            self.fetch = None
            self._replace_arm_process(None)

    def end_shift_early(self) -> None:
        self._schedule_process(self._end_shift())

    def _schedule_process(self, process: _Process, delay: float = 0.0) -> None:
        heappush(self._queue, (round(self.t + delay, 3), next(self._order), process))

    def _unschedule_process(self, process: _Process | None) -> None:
        self._queue = sorted(entry for entry in self._queue if entry[2] is not process)

    def _replace_arm_process(self, process: _Process | None) -> None:
        self._unschedule_process(self._arm_process)
        self._arm_process = process
        if process:
            self._schedule_process(process)

    def _report_action(self, worker: Worker, step: Step, by: str | None = None) -> None:
        self._events.append(Action(worker.stream, self.t, *step, by=by))

    def _report_result(self, fetch: Fetch, result: str, eta: float | None = None) -> None:
        self._events.append(Feedback(fetch.worker.stream, self.t, fetch.id, result, eta))

    def _run_worker(self, worker: Worker, random: Random, recognizer_random: Random) -> _Process:
        median_time = _STEP_TIME * random.uniform(0.85, 1.15)
        yield random.uniform(0, 2 * _STEP_TIME)
        while True:
            (variant,) = random.choices(list(_PLANS), _VARIANT_WEIGHTS)
            worker.product = self.t, variant
            worker.remaining_steps = [
                (step, median_time * random.lognormvariate(0, _STEP_SIGMA)) for step in _PLANS[variant]
            ]
            while worker.remaining_steps:
                step, duration = worker.remaining_steps[0]
                for part in RACK_PARTS.intersection(step[1]):
                    yield from self._take_part(worker, part)
                del worker.remaining_steps[0]
                noise = recognizer_random.random()
                confused_step = recognizer_random.choice(_ALL_STEPS)
                if noise >= _DROP_PROBABILITY:
                    is_confused = noise < _DROP_PROBABILITY + _CONFUSION_PROBABILITY
                    self._report_action(worker, confused_step if is_confused else step)
                if not worker.remaining_steps:
                    worker.tray.clear()
                    self._end_product(worker)
                worker.busy_until = self.t + duration
                yield duration

    def _take_part(self, worker: Worker, part: str) -> _Process:
        if part not in worker.tray:
            worker.waiting_since = self.t
            yield _ASK_DELAY
            while part not in worker.tray:
                worker.requested_part = part
                self._report_action(worker, ("ask", (part,)))
                yield _ASK_INTERVAL
            self._end_wait(worker)
        worker.tray.remove(part)

    def _end_product(self, worker: Worker) -> None:
        if worker.product and worker.product[0] < self.t:
            started_at, variant = worker.product
            self._events.append(Label(worker.stream, started_at, self.t, variant))
        worker.product = None

    def _end_wait(self, worker: Worker) -> None:
        if worker.waiting_since is not None:
            worker.waits.append(self.t - worker.waiting_since)
        worker.waiting_since = worker.requested_part = None

    def _report_false_actions(self, worker: Worker, random: Random) -> _Process:
        while True:
            yield random.expovariate(_FALSE_ACTION_RATE)
            self._report_action(worker, random.choice(_ALL_STEPS))

    def _run_curtain(self, random: Random) -> _Process:
        """The curtain stops the arm by itself, whatever the controller does."""
        worker = next(iter(self.workers.values()))
        while True:
            yield random.expovariate(1 / _MEAN_TRIP_INTERVAL)
            self.is_blocked = True
            self._report_action(worker, ("trip", ()), by="curtain")
            if self.fetch and self.fetch.is_accepted:
                self.cancel_fetch(self.fetch.id)
            yield random.uniform(*_TRIP_TIME)
            self.is_blocked = False
            self._report_action(worker, ("reset", ()), by="curtain")

    def _run_fetch(self, fetch: Fetch) -> _Process:
        yield _ACCEPT_DELAY
        if self.is_blocked:
            self._finish_fetch(fetch, "failed")
            return
        fetch.is_accepted = True
        self._report_result(fetch, "accepted", _FETCH_TIME)
        yield _FETCH_TIME * self._arm_random.lognormvariate(0, _FETCH_SIGMA)
        if self._arm_random.random() < _FAILURE_PROBABILITY:
            self._finish_fetch(fetch, "failed")
            return
        worker = fetch.worker
        self._finish_fetch(fetch, "done")
        if len(worker.tray) == TRAY_CAPACITY:
            self._report_action(worker, ("remove", (worker.tray.pop(0),)), by="arm")
        worker.tray.append(fetch.part)
        self.delivery_count += 1
        self._report_action(worker, ("deliver", (fetch.part,)), by="arm")
        if worker.waiting_since is not None and fetch.part in worker.remaining_steps[0][0][1]:
            self._unschedule_process(process := self._worker_processes[worker.stream])
            self._schedule_process(process)

    def _abort_fetch(self, fetch: Fetch) -> _Process:
        yield _RETRACT_TIME
        self._finish_fetch(fetch, "failed")

    def _refuse_fetch(self, fetch: Fetch) -> _Process:
        yield _ACCEPT_DELAY
        self._report_result(fetch, "failed")

    def _finish_fetch(self, fetch: Fetch, result: str) -> None:
        self.fetch = None
        self._report_result(fetch, result)

    def _end_shift(self) -> _Process:
        self.is_over = True
        for worker in self.workers.values():
            self._end_wait(worker)
            self._end_product(worker)
            self._events.append(End(worker.stream, self.t, True))
        if self.fetch and self.fetch.is_accepted:
            self._finish_fetch(self.fetch, "failed")
        yield from ()
