"""Topics on which a car publishes one value with no time, and the presets for common publishers."""

from math import inf

from msgspec import Struct

from adapters.tables.units import get_si_factor
from adapters.topics import check_topic_filter, match_wildcards
from adapters.values import check_name, check_stream
from rules.errors import InputError, UserError


class BareSource(Struct, frozen=True, forbid_unknown_fields=True):
    """One signal of many cars. The last `+` of the filter `topic` names the stream, unless `stream` does.

    `key` picks the value from a flat JSON object. `on_change` says that a value is sent only when it changes,
    and `interval` that changes are then collected and sent at that period, in seconds.
    """

    topic: str
    signal: str = "speed"
    unit: str | None = None
    key: str | None = None
    on_change: bool = False
    stream: str | None = None
    interval: float = 0.0
    step: float = 0.0  # in `unit`: the speed is measured in multiples of it, and then rounded
    dead_band: float = 0.0  # in `unit`: a smaller value is 0
    repeats_stale: bool = False  # the last speed is sent again when none can be measured
    # With either of these the topic is a status. These texts mean 0 or a missing value, and others nothing.
    zero_on: tuple[str, ...] = ()
    missing_on: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        try:
            check_topic_filter(self.topic)
            if self.stream is not None:
                check_stream(self.stream)
            elif "+" not in self.topic:
                raise InputError("put + where it names the car, or set stream")
            if not 0.0 <= self.interval <= 60.0:
                raise InputError(f"interval is from 0 to 60 seconds, not {self.interval:g}")
            if not (0.0 <= self.step < inf and 0.0 <= self.dead_band < inf):
                raise InputError("step and dead_band must be finite and not negative")
            if self.signal != (normalized := check_name(self.signal, "signal")):
                raise InputError(f"write its signal as {normalized}")
            if self.unit is not None:
                get_si_factor(self.signal, self.unit)
            elif self.signal in ("speed", "lead_speed") and not self.is_status:
                raise InputError("set unit to km/h, mph or m/s")
        except InputError as error:
            raise UserError(f"telemetry topic {self.topic!r}: {error}") from None

    @property
    def is_status(self) -> bool:
        return bool(self.zero_on or self.missing_on)

    @property
    def si_factor(self) -> float:
        return 1.0 if self.unit is None else get_si_factor(self.signal, self.unit)

    def find_stream(self, topic: str) -> str | None:
        """Return the stream of a message on `topic`, or None if `topic` does not match.

        >>> PRESETS["teslamate"][0].find_stream("teslamate/cars/1/speed")
        '1'
        """
        wildcards = match_wildcards(self.topic, topic)
        return None if wildcards is None else self.stream or wildcards[-1]


PRESETS: dict[str, tuple[BareSource, ...]] = {
    # TeslaMate converts whole mph to whole km/h. A parked car has no speed, so its last one is rarely 0.
    "teslamate": (
        BareSource("teslamate/cars/+/speed", unit="km/h", on_change=True, interval=2.5, step=1.609344),
        BareSource("teslamate/cars/+/shift_state", on_change=True, zero_on=("P", "")),
        BareSource(
            "teslamate/cars/+/state", on_change=True, zero_on=("asleep", "charging"), missing_on=("offline",)
        ),
    ),
    "ovms": (
        BareSource("ovms/+/+/metric/v/p/speed", unit="km/h", on_change=True, interval=5.0),
        BareSource("ovms/+/+/metric/v/e/footbrake", signal="brake", dead_band=5.0),
        BareSource("ovms/+/+/metric/v/e/throttle", signal="throttle"),
        BareSource("ovms/+/+/metric/v/e/on", on_change=True, zero_on=("no",)),
        BareSource("ovms/+/+/metric/s/v3/connected", on_change=True, missing_on=("no",)),
    ),
    # A WiCAN's owner chooses the topic, and the key depends on how the speed is polled.
    "wican": tuple(
        BareSource("wican/+/data", unit="km/h", key=key, repeats_stale=True)
        for key in ("VehicleSpeed", "0D-VehicleSpeed", "SPEED")
    ),
}
