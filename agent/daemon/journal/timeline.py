"""The daemon's monotonic clock, which continues across restarts and reboots."""

import json
import math
import sys
import time
from contextlib import suppress
from pathlib import Path

from agent.daemon.core.clocks import Instant
from agent.daemon.journal.database import JournalDatabase
from rules.clock import MIN_UNIX_TIME

# Assumed for inputs that the broker queued during an outage of unknown length, so that they start no assist.
UNKNOWN_QUEUE_DELAY = 3600.0


class SystemClock:
    def get_wall_time(self) -> float:
        return time.time()

    def get_uptime(self) -> float:
        """Return the seconds since the boot, including any suspension."""
        return time.clock_gettime(time.CLOCK_BOOTTIME if sys.platform == "linux" else time.CLOCK_MONOTONIC)

    def get_boot_id(self) -> str | None:
        with suppress(OSError):
            return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return None


class Timeline:
    """Within one boot the uptime measures an outage. Across boots only the wall clock can, and never backwards."""

    def __init__(self, system: SystemClock, database: JournalDatabase) -> None:
        self._system = system
        self._database = database
        self._offset = 0.0  # from the uptime to the daemon's monotonic clock
        self.is_outage_known = True
        # Every input that was sent before this monotonic time has been read.
        self.initial_read_until = system.get_uptime() - UNKNOWN_QUEUE_DELAY

    def get_time(self) -> Instant:
        return Instant(self._system.get_wall_time(), self._system.get_uptime() + self._offset)

    def resume_clocks(self, snapshot_time: Instant | None) -> None:
        """Continue from the latest time that the journal or the snapshot has recorded."""
        system, database = self._system, self._database
        instants = [(*snapshot_time, -math.inf)] if snapshot_time else []
        if instant := database.get_metadata("clock"):
            instants.append(json.loads(instant))
        if last := database.get_last_entry():
            sent_at = last.monotonic - last.queue_delay if last.deduplication_key else -math.inf
            instants.append((last.wall, last.monotonic, sent_at))
        boot_id = system.get_boot_id()
        if instants:
            wall, monotonic, _ = max(instants, key=lambda instant: instant[1])
            last_boot_id, last_offset = json.loads(database.get_metadata("boot") or "[null, 0]")
            uptime = system.get_uptime()
            if boot_id and boot_id == last_boot_id and uptime + last_offset >= monotonic:
                self._offset = last_offset
            else:
                outage = system.get_wall_time() - wall
                self.is_outage_known = outage >= 0 and wall > MIN_UNIX_TIME
                self._offset = monotonic + (outage if self.is_outage_known else 0.0) - uptime
            self.initial_read_until = monotonic - UNKNOWN_QUEUE_DELAY
            if self.is_outage_known:
                self.initial_read_until = max(self.initial_read_until, *(instant[2] for instant in instants))
        database.set_metadata("boot", json.dumps([boot_id, self._offset]))

    def record_time(self, read_until: float) -> None:
        self._database.set_metadata("clock", json.dumps([*self.get_time(), read_until]))
