"""The tracker's stored records. Eviction, snapshots and `Tracker.export_state` all encode these.

Field names are a file format: add fields with defaults, and rename none without a migration.

| Data | `end` | Clock reset, idle expiry | Retention | `forget` |
| --- | --- | --- | --- | --- |
| `FilterState`, recent events, open triggers | erased | erased | erased | erased |
| Facts, cooldowns, signal values | erased | kept | erased | erased |
| Unknown guards | erased | kept | kept, plus the erased guards | erased |
| Event ids, learned counts | kept | kept | erased | erased |
| Episode count, pause | kept | kept | kept | kept |
"""

import math
from typing import Any

from msgspec import Raw, Struct, field

from agent.mind.messages import Assist, Reason, SkippedStep, Step
from rules.clock import ClockResetDetector
from rules.world.derived_signals import DerivedState
from rules.world.store import Changes, Ground, Pattern

STATE_VERSION = 1
_EMPTY_MAP = Raw(b"\x80")

type AssistKey = tuple[str, tuple[str, ...]]  # an assist's name and arguments


class IntentionPosterior(Struct, gc=False):
    """One ground intention. `p_continuing` excludes the probability that the latest action completed it."""

    args: tuple[str, ...]
    p: float
    p_continuing: float
    since: float
    support: float  # the probability that observed events explain the onset, and not the base rate alone


class ActiveIntention(Struct, gc=False):
    """An intention that has started and has not ended."""

    id: str
    name: str
    args: tuple[str, ...]
    atom: str
    since: float
    because: list[Reason]
    t: float
    lasts: float
    posteriors: list[IntentionPosterior] = []
    p: float = 0.0
    previous_completion: float = -math.inf  # of an intention with the same name


class OpenAssist(Struct, gc=False):
    """An assist that has started and has not ended."""

    message: Assist
    intention_id: str | None
    rule: str = ""  # its text; a rebuild finds the rule again by the assist's name
    resources: tuple[str, ...] = ()
    cooldown: float = 0.0
    expected_step: Step | None = None
    accepted_until: float | None = None  # set once the robot has accepted it

    @property
    def key(self) -> AssistKey:
        return self.message.name, self.message.args

    @property
    def deadline(self) -> float:
        return self.message.t + self.message.ttl if self.accepted_until is None else self.accepted_until


class EndedAssist(Struct, array_like=True, gc=False):
    """What late feedback, or the end of its intention, needs to know of an assist."""

    name: str
    args: tuple[str, ...]
    t: float
    ttl: float
    cooldown: float
    intention_id: str | None
    intention_lasts: float
    reason: str
    rule: str = ""
    resources: tuple[str, ...] = ()

    @property
    def key(self) -> AssistKey:
        return self.name, self.args


class Offer(Struct, omit_defaults=True, gc=False):
    """An assist that has started at least once, which keeps it from being repeated."""

    owners: set[str]  # the ids of the intentions that it serves, and "" for a rule without an intention
    rule: str = ""
    # Set while it may start again: for how long its body must first hold, and since when it has.
    restart_delay: float | None = None
    holds_since: float | None = None
    restart_count: int = 0
    failure_count: int = 0
    is_attempted: bool = False  # the robot has reported on it
    expected_step: Step | None = None
    retained_until: float = -math.inf  # the horizon of its need, or the end of the time in which it can flap
    other_rules: tuple[str, ...] = ()  # that have also called for it, and whose causes still hold


class ResourceHold(Struct, gc=False):
    stream: str
    key: AssistKey
    resources: tuple[str, ...]
    until: float
    is_open: bool = True  # the assist's ending is not out yet, and the hold lasts at least until it is

    def is_active(self, t: float) -> bool:
        return self.is_open or t < self.until


class QueuedAssist(Struct, gc=False):
    key: AssistKey
    resources: tuple[str, ...]
    priority: float
    since: float


class ResourceState(Struct, omit_defaults=True, gc=False):
    holds: dict[str, ResourceHold] = {}  # by assist id
    queue: dict[str, list[QueuedAssist]] = {}  # by stream


class HeartbeatState(Struct, omit_defaults=True, gc=False):
    times: list[float] = []  # of the latest heartbeats
    timeout: float = math.inf
    stale_at: float = math.inf
    is_stale: bool = False


class RequestCandidate(Struct, array_like=True, gc=False):
    holder: str
    place: str
    reason: str


class OpenRequest(Struct, omit_defaults=True, gc=False):
    """The person's latest request for an object."""

    words: list[tuple[str, str]]  # its constraints
    meanings: list[tuple[tuple[str, ...], float]] = []  # each set of objects, with its probability
    candidates: dict[str, RequestCandidate] = {}  # by object
    assist_ids: dict[str, str] = {}  # by offered object, of its latest start
    # Of the scene in which it was ranked.
    object_count: int = 0
    unsearched_count: int = 0


class StreamState(Struct, omit_defaults=True, gc=False):
    """One stream's state by name, so that it is valid under any model and release."""

    now: float
    last_action_at: float
    episode: int = 0
    event_count: int = 0
    trigger_seed: Any = 0  # (episode, fields of the latest event, event_count), from which trigger ids derive
    last_signal_at: float = -math.inf  # of a heartbeat or signal
    belief_deadline: float = math.inf
    is_interrupted: bool = False  # by `Tracker.interrupt`, since the latest event

    clock: ClockResetDetector = field(default_factory=ClockResetDetector)
    is_clock_provisional: bool = False  # an operator opened the stream, and the producer has sent nothing yet
    out_of_range_events: list[bytes] = []  # see `event_log.encode_event`
    heartbeats: HeartbeatState = field(default_factory=HeartbeatState)

    facts: Changes = {}
    # Packed facts from before `recent_events`; None stands for the model's initial facts.
    checkpoint_facts: bytes | None = None
    recent_events: list[bytes] = []  # see `event_log.encode_entry`
    undeclared_facts: Changes = {}  # of fluents that only an earlier model declared
    unknown_facts: set[Pattern] = set()  # guards whose value was lost ...
    observed_facts: set[Pattern] = set()  # ... and the exceptions to those with a wildcard
    signals: dict[str, float | None] = {}
    signal_gates: dict[str, tuple[bool, float]] = {}  # by fluent: whether it holds, and when that changes
    derived_signals: DerivedState | None = None

    intentions: dict[str, ActiveIntention] = {}  # by name
    completion_times: dict[str, float] = {}  # by intention name
    intention_count: int = 0
    assists: dict[str, OpenAssist] = {}  # by ground atom
    ended_assists: dict[str, EndedAssist] = {}  # by id
    cooldowns: dict[AssistKey, float] = {}  # when each ends
    assist_count: int = 0
    offers: dict[AssistKey, Offer] = {}
    resources: ResourceState = field(default_factory=ResourceState)  # unless the stream is in a scene
    assist_deadline: float = math.inf
    is_waiting: bool = False  # for a queued or accepted assist
    waited_until: float = -math.inf
    # By action: a packed `needs.NeedRecord`, and the seconds to add to its times.
    learned_needs: dict[str, tuple[bytes, float]] = {}
    request: OpenRequest | None = None
    request_history: list[Ground] = []  # the person's actions that the request model reads
    request_constraints: list[tuple[str, ...]] = []  # of the coming request
    skipped_steps: list[SkippedStep] = []
    # For conditions with `for`. A fact that is absent from `false_since` has been false since `started_at`.
    started_at: float = -math.inf
    true_since: dict[Ground, float] = {}
    false_since: dict[Ground, float] = {}

    @property
    def inactive_since(self) -> float:
        return self.last_action_at if self.last_action_at > self.waited_until else self.waited_until


class FilterState(Struct, array_like=True, gc=False):
    """One stream's state by index. It is valid for one `TrackerState.model_key`, and can be rebuilt."""

    t: float
    arrays: list[bytes]
    objects: Any
    world: Any
    unsent_changes: Changes
    checkpoints: list[tuple[float, bytes | None, bytes]]


class StreamRecord(Struct, omit_defaults=True, gc=False):
    """An encoded stream, with the fields that the tracker reads without decoding it."""

    state: bytes  # a packed StreamState
    filter: bytes | None = None  # a packed FilterState
    latest: float = -math.inf
    deadline: float = math.inf
    rebuild_reason: str | None = None  # set until the triggers have been checked against a rebuilt belief


class SceneGroupState(Struct, omit_defaults=True, gc=False):
    """What the streams of one scene share."""

    facts: Changes = {}  # `self` is stored as the stream's name
    observed_facts: set[Pattern] = set()  # since state was lost
    resources: ResourceState = field(default_factory=ResourceState)
    clock_offsets: dict[str, float] = {}  # from a stream's clock to the scene's
    now: float = -math.inf  # of the latest event; deadlines do not advance it


class IdHistory(Struct, omit_defaults=True, gc=False):
    """One stream's latest event ids. `deduplication` gives the layout of `entries`."""

    entries: bytearray = field(default_factory=bytearray)
    restart_offset: int = 0  # in `entries`, where the producer last restarted its ids
    first_entry: bytes = b""  # of the latest episode
    may_restart: bool = False  # an `end` without an id has closed that episode
    has_ended: bool = False


class TrackerState(Struct, omit_defaults=True, gc=False):
    version: int
    model_key: str = ""
    # The model's fluents that hold a value of their own, with their arities; None if they are not known.
    fluents: dict[str, int] | None = None
    used_fluents: set[str] = set()  # without `fluents`: those that have had a value in a stream
    initial_facts: Changes = {}
    streams: dict[str, StreamRecord] = {}
    expired_streams: dict[str, StreamRecord] = {}
    scenes: dict[str, SceneGroupState] = {}
    ids: dict[str, IdHistory] = {}
    episodes: dict[str, int] = {}  # how many each stream has ended
    unknown_actions: dict[str, int] = {}
    unknown_guards: dict[str, list[str]] = {}  # fluent names by stream
    shared_fluents: set[str] | None = None
    is_state_lost: bool = False
    ended_since_loss: set[str] = set()  # streams whose stored state, or lack of one, is newer than the loss
    learned_needs: dict[str, dict[str, tuple[bytes, float]]] = {}  # of the streams whose episode has ended
    paused_streams: set[str] = set()
    space: Raw = _EMPTY_MAP  # a `space.SpaceState`
