import math
import random

from agent.daemon.core.clocks import Instant, StreamClocks


def build_instant(monotonic, wall=2e9):
    return Instant(wall, monotonic)


def test_a_deadline_is_due_after_its_interval_and_the_grace():
    clocks = StreamClocks(grace=0.25)
    clocks.update_time("a", 10.0, build_instant(500))
    clocks.set_deadline("a", 13.0)
    assert list(clocks.pop_due_timers(build_instant(503.2, wall=9e9))) == []
    assert list(clocks.pop_due_timers(build_instant(503.25))) == [("a", 13.0)]
    assert clocks.get_next_alarm() == math.inf


def test_an_idle_stream_sets_no_alarm():
    clocks = StreamClocks(grace=0.25)
    clocks.update_time("a", 10.0, build_instant(500))
    clocks.set_deadline("a", None)
    assert clocks.get_next_alarm() == math.inf


def test_an_event_that_does_not_advance_the_stream_does_not_set_its_clock():
    clocks = StreamClocks(grace=0)
    clocks.update_time("a", 10.0, build_instant(500))
    clocks.update_time("a", 10.0, build_instant(501))
    assert clocks.get_timestamp("a", build_instant(502)) == 12.0
    assert clocks.get_timestamp("new", build_instant(502)) == 2e9


def test_the_heap_agrees_with_a_linear_scan():
    rng = random.Random(1)
    clocks, reference, now, due_count = StreamClocks(grace=1), {}, 0, 0
    for _ in range(5000):
        now += rng.randrange(3)
        stream = rng.choice("abcdefgh")
        if rng.random() < 0.1:
            clocks.remove_stream(stream)
            reference.pop(stream, None)
        else:
            t, wait = 2 * now + 7, rng.choice([None, 0, 1, 5, 30])
            if stream not in reference or t > reference[stream][0]:
                clocks.update_time(stream, t, build_instant(now))
                clocks.set_deadline(stream, None if wait is None else t + wait)
                reference[stream] = (t, now, wait)
        expected = {
            (name, t + wait)
            for name, (t, received_at, wait) in reference.items()
            if wait is not None and received_at + wait + 1 <= now
        }
        assert sorted(clocks.pop_due_timers(build_instant(now))) == sorted(expected)
        for name, _ in expected:
            reference[name] = (*reference[name][:2], None)
        due_count += len(expected)
    assert due_count > 500
