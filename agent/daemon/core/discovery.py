"""Home Assistant's MQTT discovery: each stream becomes a device with two sensors."""

from hashlib import blake2b

import msgspec

from agent.daemon.settings import Settings
from agent.mind.messages import Intention
from agent.protocol.topics import OpenAssists, Publication, build_topic

# A sensor's state holds 255 characters. No user's text enters a template.
_SENSORS = {
    "Intention": (Intention.kind, "value_json.active"),
    "Assist": (OpenAssists.kind, "value_json.assists | map(attribute='assist')"),
}
_TEMPLATE = "{{ ((%s | join(', ')) or 'idle')[:255] if value else 'idle' }}"


class Discovery:
    def __init__(self, settings: Settings) -> None:
        self._prefix = settings.prefix
        self._discovery_prefix = settings.discovery_prefix
        self._status_topic = settings.status_topic

    def build_configs(self, stream: str) -> list[Publication]:
        # Home Assistant's ids allow only ASCII letters, digits, _ and -, and a stream's name may have others.
        device = "intentd_" + blake2b(f"{self._prefix}/{stream}".encode(), digest_size=8).hexdigest()
        configs = []
        for name, (kind, expression) in _SENSORS.items():
            config = {
                "name": name,
                "unique_id": f"{device}_{kind}",
                "state_topic": build_topic(self._prefix, kind, stream),
                "value_template": _TEMPLATE % expression,
                "availability_topic": self._status_topic,
                "device": {"identifiers": [device], "name": stream, "model": "intentd stream"},
                "origin": {"name": "intentd"},
            }
            topic = f"{self._discovery_prefix}/sensor/{device}/{kind}/config"
            configs.append(Publication(topic, msgspec.json.encode(config), 1, True))
        return configs
