"""The daemon's logic and journal on the real tracker, on a simulated clock."""

import json
import math
import re
from contextlib import suppress

import zstandard
from msgspec.structs import replace

from agent.daemon.core.entries import EntryKind, JournalEntry
from agent.daemon.core.processor import Processor
from agent.daemon.core.trackers import load_trackers
from agent.daemon.journal.writer import JournaledProcessor
from agent.daemon.settings import Settings
from agent.mind.tracker import Tracker
from rules.errors import InputError
from tests.agent.soaking import MODEL

WALL = 1.8e9


class FakeSystemClock:
    def __init__(self):
        self.elapsed = 0.0
        self.wall_offset = WALL
        self.booted_at = 0.0
        self.boot_count = 0

    def reboot(self):
        self.booted_at = self.elapsed
        self.boot_count += 1

    def get_wall_time(self):
        return self.wall_offset + self.elapsed

    def get_uptime(self):
        return self.elapsed - self.booted_at

    def get_boot_id(self):
        return f"boot {self.boot_count}"


class SimulatedDaemon:
    """All that it publishes counts as delivered."""

    def __init__(self, model=MODEL, directory=None, elapsed=0.0, **settings):
        self.directory, self.settings = directory, {"model": model, **settings}
        self.system = FakeSystemClock()
        self.system.elapsed = elapsed
        self.published = []
        self.journal = None
        self.restart()

    def restart(self, **changes):
        """As after a kill: nothing is saved first."""
        if self.journal:
            self.journal.database.close()
        self.settings |= changes
        settings = Settings(**self.settings)
        self.processor = Processor(load_trackers(settings, Tracker), settings)
        self.journal = JournaledProcessor(self.processor, settings, self.directory, self.system)
        list(self.journal.recover_state())
        return self.flush()

    @property
    def now(self):
        return self.journal.get_time()

    async def reload(self, **changes):
        self.settings |= changes
        await self.journal.reload_trackers(load_trackers(Settings(**self.settings), Tracker))
        return self.flush()

    def send_message(self, topic, payload, queue_delay=0.0):
        payload = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        try:
            stream = self.processor.router.get_stream(topic)
        except InputError as error:
            return self.record_publications(self.processor.rejections.report_error(topic, error, self.now))
        for expiry in self.processor.iter_capacity_expiries(stream, self.now):
            self.apply_entry(expiry)
        return self.apply_entry(
            JournalEntry(EntryKind.MESSAGE, stream, *self.now, topic, payload, queue_delay)
        )

    def apply_entry(self, entry):
        self.journal.record_entry(entry)
        return self.flush()

    def flush(self):
        journal = self.journal
        publications, journal.beliefs, journal.triggers = journal.beliefs + journal.triggers, [], []
        journal.database.delete_delivered_rows(None)
        journal.database.commit()
        return self.record_publications([replace(publication, seq=0) for publication in publications])

    def advance_time(self, seconds):
        end, messages = self.now.monotonic + seconds, []
        while True:
            target = min(end, self.processor.get_next_alarm())
            while self.now.monotonic < target:  # twice if rounding leaves it short
                self.system.elapsed += max(target - self.now.monotonic, math.ulp(self.system.elapsed))
            for entry in self.processor.pop_due_timers(self.now):
                messages += self.apply_entry(entry)
            if self.now.monotonic >= end and self.processor.get_next_alarm() > end:
                return messages

    def record_publications(self, publications):
        self.published += publications
        return [(p.topic, json.loads(p.payload)) for p in publications if p.payload]

    def get_payloads(self, topic):
        return [json.loads(p.payload) for p in self.published if p.topic == topic and p.payload]

    def get_states(self, kind, stream="k"):
        return [payload["state"] for payload in self.get_payloads(f"intentd/{kind}/{stream}")]

    def get_retained(self):
        latest = {p.topic: p.payload for p in self.published if p.retain}
        return {topic: json.loads(payload) for topic, payload in latest.items() if payload}


def decompress_frames(data):
    """Return `data` followed by the content of each Zstandard frame in it, recursively."""
    contents = [data]
    for match in re.finditer(re.escape(zstandard.FRAME_HEADER), data):
        with suppress(zstandard.ZstdError):
            frame = zstandard.ZstdDecompressor().decompressobj().decompress(data[match.start() :])
            contents.append(decompress_frames(frame))
    return b"".join(contents)


def read_stored_bytes(directory):
    return b"".join(decompress_frames(path.read_bytes()) for path in directory.iterdir() if path.is_file())
