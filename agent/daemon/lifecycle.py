"""The daemon's connection states, and the transitions between them.

The daemon starts DISCONNECTED. Once the broker accepts it, it is CLAIMING: it checks that no other daemon
has its streams. It is then SUBSCRIBING to its inputs, after which it publishes the status `online`. A
resumed session first delivers the inputs that the broker queued, so the daemon is CATCHING_UP until its own
`online` comes back behind them, or no input arrives for a while. A new session has no queue, and passes
through that state at once. Deadlines are processed and triggers published only while ONLINE: before that, an
idle stream cannot be distinguished from one whose inputs are still queued, and those inputs may cancel an
assist. STOPPING is final. An event that has no row for the current state is ignored, such as a SUBACK that
arrives after the stop signal.

Storage health is no state here: a journal error drops the connection, and prevents the next until it clears.
"""

from enum import Enum, auto


class LifecycleState(Enum):
    DISCONNECTED = auto()
    CLAIMING = auto()
    SUBSCRIBING = auto()
    CATCHING_UP = auto()
    ONLINE = auto()
    STOPPING = auto()


class LifecycleEvent(Enum):
    CONNECTED = auto()
    CLAIMED = auto()
    SUBSCRIBED = auto()
    QUEUE_DRAINED = auto()
    CONNECTION_LOST = auto()
    STOP_REQUESTED = auto()


TRANSITIONS = {
    (LifecycleState.DISCONNECTED, LifecycleEvent.CONNECTED): LifecycleState.CLAIMING,
    (LifecycleState.CLAIMING, LifecycleEvent.CLAIMED): LifecycleState.SUBSCRIBING,
    (LifecycleState.SUBSCRIBING, LifecycleEvent.SUBSCRIBED): LifecycleState.CATCHING_UP,
    (LifecycleState.CATCHING_UP, LifecycleEvent.QUEUE_DRAINED): LifecycleState.ONLINE,
    (LifecycleState.CLAIMING, LifecycleEvent.CONNECTION_LOST): LifecycleState.DISCONNECTED,
    (LifecycleState.SUBSCRIBING, LifecycleEvent.CONNECTION_LOST): LifecycleState.DISCONNECTED,
    (LifecycleState.CATCHING_UP, LifecycleEvent.CONNECTION_LOST): LifecycleState.DISCONNECTED,
    (LifecycleState.ONLINE, LifecycleEvent.CONNECTION_LOST): LifecycleState.DISCONNECTED,
    (LifecycleState.DISCONNECTED, LifecycleEvent.STOP_REQUESTED): LifecycleState.STOPPING,
    (LifecycleState.CLAIMING, LifecycleEvent.STOP_REQUESTED): LifecycleState.STOPPING,
    (LifecycleState.SUBSCRIBING, LifecycleEvent.STOP_REQUESTED): LifecycleState.STOPPING,
    (LifecycleState.CATCHING_UP, LifecycleEvent.STOP_REQUESTED): LifecycleState.STOPPING,
    (LifecycleState.ONLINE, LifecycleEvent.STOP_REQUESTED): LifecycleState.STOPPING,
}


def get_next_state(state: LifecycleState, event: LifecycleEvent) -> LifecycleState:
    return TRANSITIONS.get((state, event), state)
