"""The transition table, and the signals that stop the daemon."""

import asyncio
import signal
from functools import reduce
from itertools import product

from agent.daemon.lifecycle import LifecycleEvent as Event
from agent.daemon.lifecycle import LifecycleState as State
from agent.daemon.lifecycle import get_next_state
from agent.daemon.ops.signals import catch_stop_signals

HANDSHAKE = (Event.CONNECTED, Event.CLAIMED, Event.SUBSCRIBED, Event.QUEUE_DRAINED)


def test_only_the_whole_handshake_in_order_leads_online():
    sequences = product(Event, repeat=len(HANDSHAKE))
    assert [it for it in sequences if reduce(get_next_state, it, State.DISCONNECTED) is State.ONLINE] == [
        HANDSHAKE
    ]


def test_a_lost_connection_restarts_the_handshake():
    states = set(State) - {State.STOPPING}
    assert {get_next_state(state, Event.CONNECTION_LOST) for state in states} == {State.DISCONNECTED}


def test_stopping_is_reachable_from_every_state_and_final():
    assert {get_next_state(state, Event.STOP_REQUESTED) for state in State} == {State.STOPPING}
    assert {get_next_state(State.STOPPING, event) for event in Event} == {State.STOPPING}


async def test_stop_signals_are_caught_only_inside_the_block():
    with catch_stop_signals() as stop:
        signal.raise_signal(signal.SIGTERM)
        assert await asyncio.wait_for(stop.wait(), 60)
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
