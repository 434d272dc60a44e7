"""Seeded random shifts in a cell with one arm, which check the tracker's invariants after every input."""

import random
from contextlib import suppress
from functools import cache

from agent.mind.tracker import Tracker
from rules.errors import InputError
from rules.events import Action, Control, End, Fact, Feedback
from rules.load import parse_model

CELL = """
action mount(part), grease, screw, wave, switch_on(device), switch_off(device).
fluent blocked, running(device), has(part). shared blocked. resource arm. timezone 'UTC'.
switch_on(D) initiates running(D). switch_off(D) terminates running(D).
intention build lasts 1min. focus 1.
plan build: mount(housing), mount(shaft), grease, mount(cover), screw.
assist hand(X) when need mount(X) within 30s, not has(X), not blocked using arm lead_time 2s retries 2 cooldown 1min.
assist hold when build, not blocked using arm ttl 10s retries 1 cooldown 1min.
assist stop(D) when running(D) for 20s using arm priority 5 cooldown 1min.
assist check_in when no action for 2min cooldown 1min.
assist remind when time 08:05 to 08:10, not blocked cooldown 1min.
assist warn(X) when skipped mount(X) cooldown 1min.
"""
EDITS = (
    CELL,
    "action nod. " + CELL.replace("ttl 10s", "ttl 12s").replace("priority 5", "priority 4"),
    CELL.replace("assist hold", "assist grip").replace("shared blocked.", ""),
)
ARM_ASSISTS = ("hand", "hold", "grip", "stop", "fetch")
STREAMS = ("cell:ann", "cell:bo", "cell:cy")
PLAN = ("mount housing", "mount shaft", "grease", "mount cover", "screw")
START_TIME = 1.8e9  # 08:00 UTC
ROBOT_TIMEOUT = 60.0

load_model = cache(parse_model)


class Shift:
    """`faults` names the `inject_*` methods that are called at random, from a generator of their own."""

    def __init__(self, seed, faults=(), models=None, plan=PLAN):
        self.random, self.fault_random = random.Random(seed), random.Random(-seed)
        self.faults, self.plan = faults, plan
        self.models = models or [load_model(text) for text in EDITS]
        self.tracker = Tracker(self.models[0])
        self.t = START_TIME
        self.step_indices = dict.fromkeys(STREAMS, 0)
        self.triggers, self.starts = [], []
        self.open_triggers, self.started_ids = {}, set()
        self.accepted_at = {}  # by id, until the robot reports
        self.log = []

    def run(self, input_count):
        for _ in range(input_count):
            self.t += self.random.choice(
                [0, 0.5, 1, 2, 3, 5, 5, 8, 8, 15, 150 * (self.random.random() < 0.2)]
            )
            if self.faults and self.fault_random.random() < 0.12:
                fault, stream = self.fault_random.choice(self.faults), self.fault_random.choice(STREAMS)
                self.log.append((fault, stream, self.t))
                getattr(self, f"inject_{fault}")(stream)
            if isinstance(event := self.create_input(), Feedback):
                # Otherwise feedback that is long overdue counts as having a wrong time.
                self.check_messages(self.tracker.advance(self.t))
            self.observe(event)
        return self

    def finish(self):
        self.check_messages(self.tracker.finish())
        assert not self.open_triggers
        return sorted(self.triggers, key=lambda message: message.stream)

    def create_input(self):
        choose, t = self.random.choice, self.t
        stream, draw = choose(STREAMS), self.random.random()
        if draw < 0.3 and self.starts:
            start = choose(sorted(self.starts[-3:], key=lambda message: message.id))
            return Feedback(
                start.stream, t, start.id, choose(["accepted", "done"] * 3 + ["failed", "declined"])
            )
        if draw < 0.68:
            self.step_indices[stream] += choose([1] * 7 + [2])
            action, *args = self.plan[self.step_indices[stream] % len(self.plan) - 1].split()
            return Action(stream, t - choose([0] * 9 + [4]), action, tuple(args))
        if draw < 0.76:
            return Action(stream, t, choose(["switch_on", "switch_off"]), (choose(["saw", "drill"]),))
        if draw < 0.84:
            return Fact(stream, t, "blocked", self.random.random() < 0.3)
        if draw < 0.88:
            return Fact(stream, t, "has", self.random.random() < 0.3, ("shaft",))
        if draw < 0.92:
            return Control(stream, t, paused=self.random.random() < 0.3)
        if draw < 0.96:
            return Control(stream, t, "build", holds=self.random.random() < 0.6)
        return Action(stream, t, "wave") if draw < 0.98 else End(stream, t, True)

    def observe(self, event):
        self.log.append(event)
        with suppress(InputError):
            messages = self.tracker.observe(event)
            if isinstance(event, Feedback):
                self.record_feedback(event, messages)
            self.check_messages(messages)

    def observe_wrong_time(self, event):
        """Inputs with right times follow, since a second wrong one would confirm a new clock."""
        self.accepted_at.clear()  # the jump cannot be told from an inactive interval, in which the robot times out
        self.observe(event)
        for _ in range(2):
            self.t += 0.5
            for stream in self.fault_random.sample(STREAMS, len(STREAMS)):
                self.observe(Action(stream, self.t, "wave"))

    def record_feedback(self, feedback, messages):
        if feedback.result != "accepted":
            self.accepted_at.pop(feedback.id, None)
            return
        start = self.open_triggers.get(feedback.id)
        has_ended = any(message.kind == "assist" and message.id == feedback.id for message in messages)
        if start and start.name in ARM_ASSISTS and not has_ended:
            self.accepted_at[feedback.id] = self.t

    def check_messages(self, messages):
        for message in (message for message in messages if message.kind != "belief"):
            self.triggers.append(message)
            self.log.append(
                (
                    message.stream,
                    message.t,
                    message.id,
                    message.state,
                    message.reason,
                    getattr(message, "assist", ""),
                )
            )
            if message.state not in ("start", "started"):
                assert self.open_triggers.pop(message.id, None), "an ending without an open start"
                continue
            assert message.id not in self.started_ids, "an id was used twice"
            if message.kind == "assist":
                self.check_start(message)
                self.starts.append(message)
            self.started_ids.add(message.id)
            self.open_triggers[message.id] = message

    def check_start(self, start):
        others = [other for other in self.open_triggers.values() if other.kind == "assist"]
        assert all((other.stream, other.assist) != (start.stream, start.assist) for other in others), (
            "repeated"
        )
        if start.name in ARM_ASSISTS:
            assert all(other.name not in ARM_ASSISTS for other in others), "two assists have the arm"
            assert all(start.t >= t + ROBOT_TIMEOUT for t in self.accepted_at.values()), "the arm is moving"

    def check_recovery(self):
        """Whatever came before, each stream is on the right clock, and gets its alerts at the right instant."""
        for stream in STREAMS:
            self.observe(Control(stream, self.t, paused=False))
        for _ in range(4):
            for stream in STREAMS:
                self.t += 15
                for device in ("saw", "drill"):
                    self.observe(Action(stream, self.t, "switch_off", (device,)))
                self.observe(Fact(stream, self.t, "blocked", True))
        for stream in STREAMS:
            count = len(self.starts)
            self.observe(Action(stream, self.t, "switch_on", ("saw",)))
            for _ in range(12):
                self.t += 2
                self.observe(Action(stream, self.t, "wave"))
            starts = [start for start in self.starts[count:] if start.name == "stop"]
            assert [(start.stream, start.t) for start in starts] == [(stream, self.t - 4)], "no alert"
            self.observe(Feedback(stream, self.t, starts[0].id, "done"))
        return self

    def inject_restart(self, stream, model=None):
        state, self.tracker = self.tracker.export_state(), Tracker(model or self.tracker.model)
        self.tracker.import_state(state)

    def inject_tick(self, stream):
        self.check_messages(self.tracker.advance(self.t - 4.5, stream))

    def inject_edit(self, stream):
        self.inject_restart(stream, self.fault_random.choice(self.models))

    def inject_shutdown(self, stream):
        self.check_messages(self.tracker.interrupt("shutdown"))
        self.inject_restart(stream)

    def inject_expiry(self, stream):
        self.check_messages(self.tracker.expire(stream, erase=self.fault_random.random() < 0.2))

    def inject_forget(self, stream):
        self.check_messages(self.tracker.forget(stream))

    def inject_clock_step(self, stream):
        offset = self.fault_random.choice([-7200.0, 7200.0])
        self.t += offset
        self.accepted_at = {id: t + offset for id, t in self.accepted_at.items()}
        for name in STREAMS:
            self.tracker.shift_clock(name, offset)

    def inject_clock_reset(self, stream):
        """Every producer's clock is set, and the tracker has to detect it."""
        offset = 1e8 if self.t < 1e9 else 1e5 - self.t
        self.t += offset
        self.accepted_at = {id: t + offset - 10 for id, t in self.accepted_at.items()}
        for name in STREAMS * 3:
            self.t += 0.25
            self.observe(Action(name, self.t, "wave"))

    def inject_wrong_time(self, stream):
        t = self.t + self.fault_random.choice([-1e6, 1e5, 1e9])
        self.observe_wrong_time(
            self.fault_random.choice([Action(stream, t, "wave"), Fact(stream, t, "blocked", False)])
        )

    def inject_wrong_control_time(self, stream):
        self.observe_wrong_time(
            Control(stream, self.t + self.fault_random.choice([-1e6, 1e5, 1e9]), "build", holds=True)
        )

    def inject_wrong_end_time(self, stream):
        self.observe_wrong_time(End(stream, self.t + self.fault_random.choice([-1e6, 1e5, 1e9]), True))
