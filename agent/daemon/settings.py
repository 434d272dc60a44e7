"""The daemon's settings: defaults, then a TOML file, then the environment, then the command line."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

import msgspec
from msgspec import Meta, Struct

from adapters.codec import check_stream
from adapters.mapping import ActionSource, check_sources
from adapters.telemetry.sources import PRESETS, BareSource
from adapters.topics import find_shared_topic
from agent.protocol.address import DEFAULT_BROKER, Address, Certificates, parse_address
from agent.protocol.shares import Share
from agent.protocol.topics import DEFAULT_PREFIX, STATUS, build_topic
from rules.errors import InputError, UserError

ENVIRONMENT_PREFIX = "INTENTD_"
_LIST_SETTINGS = ("presets", "streams")
_TABLE_SETTINGS = ("values", "actions", "models")
_PATH_SETTINGS = ("state_dir", "password_file", "ca_file", "cert_file", "key_file")
_DAY = 86400.0

Seconds = Annotated[float, Meta(gt=0, le=1e9)]


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    """The settings reference in docs/ describes each field."""

    model: str | None = None
    models: dict[str, str] = {}
    broker: str = DEFAULT_BROKER
    username: str | None = None
    password: str | None = None
    password_file: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    client_id: str | None = None
    streams: tuple[str, ...] = ()
    keepalive: Annotated[int, Meta(ge=1, le=65535)] = 10
    prefix: str = DEFAULT_PREFIX
    output_prefix: str | None = None
    encoding: Literal["json", "msgpack"] = "json"
    detail: bool = False
    paths: Annotated[int, Meta(ge=0, le=20)] = 0
    grace: Annotated[float, Meta(ge=0, le=3600)] = 0.25
    merge_robot: bool = False
    presets: tuple[str, ...] = ()
    values: tuple[BareSource, ...] = ()
    actions: tuple[ActionSource, ...] = ()
    state_dir: str | None = None
    sync_interval: Annotated[float, Meta(ge=0, le=3600)] = 1.0
    retention: Seconds = 7 * _DAY
    journal_mb: Annotated[int, Meta(ge=1)] = 256
    idle_expiry: Seconds = _DAY
    max_streams: Annotated[int, Meta(ge=1)] = 20_000
    max_rate: Annotated[float, Meta(ge=1, le=1e9)] = 1000.0
    backlog_mb: Annotated[int, Meta(ge=1)] = 64
    metrics_port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    metrics_host: str = "127.0.0.1"
    home_assistant: bool = False
    discovery_prefix: str = "homeassistant"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["text", "json"] = "text"

    def __post_init__(self) -> None:
        for key in "prefix", "output_prefix", "discovery_prefix":
            if (topic := getattr(self, key)) is None:
                continue
            try:
                for level in topic.split("/"):
                    check_stream(level)
            except InputError:
                raise UserError(
                    f"{key} {topic!r}: write topic levels, like site1/intentd, without + or #"
                ) from None
        if self.output_prefix:
            shorter, longer = sorted((f"{self.prefix}/", f"{self.output_prefix}/"), key=len)
            if longer.startswith(shorter):
                raise UserError(
                    f"output_prefix {self.output_prefix!r} overlaps prefix {self.prefix!r}; "
                    "choose a separate one, such as shadow"
                )
        if self.home_assistant and self.encoding != "json":
            raise UserError("Home Assistant reads only JSON: leave out `encoding` or `home_assistant`")
        check_sources(self.actions)
        for source in self.actions:
            if "#" in source.topic and find_shared_topic(source.topic, f"{self.prefix}/#"):
                raise UserError(
                    f"actions from {source.topic!r} include the daemon's own topics; narrow the filter"
                )
        self.get_share()
        for preset in self.presets:
            if preset not in PRESETS:
                raise UserError(f"there is no preset {preset!r}: choose from {', '.join(PRESETS)}")

    def __repr__(self) -> str:
        """Omit the fields, since `broker` and `password` may hold a password."""
        return "Settings(...)"

    def get_address(self) -> Address:
        password = self.password
        if self.password_file and not password:
            password = _read_text(Path(self.password_file)).strip("\r\n")
        certificates = Certificates(self.ca_file, self.cert_file, self.key_file)
        return parse_address(self.broker, self.username, password, certificates)

    @property
    def publish_prefix(self) -> str:
        return self.output_prefix or self.prefix

    @property
    def daemon_name(self) -> str:
        return self.client_id or self.publish_prefix

    @property
    def session_id(self) -> str:
        """A shadow daemon that reads the live one's settings must not take over its session."""
        if self.output_prefix and self.client_id:
            return f"{self.output_prefix}/{self.client_id}"
        return self.daemon_name

    def get_share(self) -> Share | None:
        return Share(self.daemon_name, self.streams) if self.streams else None

    @property
    def status_topic(self) -> str:
        return build_topic(self.publish_prefix, STATUS, self.daemon_name if self.streams else None)

    def get_state_directory(self) -> Path:
        """The default is one directory per session and broker, so that two daemons never share a journal."""
        if self.state_dir:
            return Path(self.state_dir).expanduser().absolute()
        state_home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        address = self.get_address()
        name = quote(f"{self.session_id}@{address.host}_{address.port}", safe="@")
        return Path(state_home, "intentd", name).absolute()

    def get_bare_sources(self) -> list[BareSource]:
        return list(
            dict.fromkeys([*(source for name in self.presets for source in PRESETS[name]), *self.values])
        )


def load_settings(path: Path | None, environment: Mapping[str, str], **options: object) -> Settings:
    """`options` come from the command line, where None means that one was not given."""
    layers = [
        *([(str(path), _read_file(path))] if path else []),
        *_read_environment(environment),
        ("the command line", {key: value for key, value in options.items() if value is not None}),
    ]
    values: dict[str, Any] = {}
    for source, layer in layers:
        values |= layer
        # Validate after each layer, so that an error names its source.
        try:
            settings = msgspec.convert(values, Settings, strict=False)
        except (msgspec.ValidationError, UserError) as error:
            raise UserError(f"{source}: {_append_choices(str(error))}") from None
    settings.get_address()
    if settings.streams:
        try:
            check_stream(settings.client_id or "")
        except InputError:
            raise UserError("a daemon with `streams` needs its own `client_id`, without /, + or #") from None
    return settings


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"{path}: cannot read it: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"{path}: not UTF-8 text; save it as UTF-8") from None


def _read_file(path: Path) -> dict[str, Any]:
    def resolve_path(name: object, suffix: str = "") -> object:
        is_path = isinstance(name, str) and name and (name.endswith(suffix) or (path.parent / name).is_file())
        return str(path.parent / os.path.expanduser(str(name))) if is_path else name

    try:
        values = tomllib.loads(_read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path}: not valid TOML: {error}") from None
    for key in values:
        if key not in Settings.__struct_fields__:
            match = _find_closest_match(key, Settings.__struct_fields__, 0.6)
            remedy = (
                f"did you mean {match}?" if match else f"choose from {', '.join(Settings.__struct_fields__)}"
            )
            raise UserError(f"{path}: there is no setting {key!r}; {remedy}")
    if "model" in values:
        values["model"] = resolve_path(values["model"], ".rules")
    if isinstance(values.get("models"), dict):
        values["models"] = {topic: resolve_path(model, ".rules") for topic, model in values["models"].items()}
    return values | {key: resolve_path(values[key]) for key in _PATH_SETTINGS if key in values}


def _read_environment(environment: Mapping[str, str]) -> list[tuple[str, dict[str, Any]]]:
    keys = {
        ENVIRONMENT_PREFIX + key.upper(): key
        for key in Settings.__struct_fields__
        if key not in _TABLE_SETTINGS
    }
    layers = []
    for name, text in sorted(environment.items()):
        if name in keys and text:
            key = keys[name]
            layers.append((name, {key: text.replace(",", " ").split() if key in _LIST_SETTINGS else text}))
        elif name not in keys and name.startswith(ENVIRONMENT_PREFIX):
            # Only a close match is an error, since container platforms set variables such as INTENTD_PORT.
            match = _find_closest_match(name.removeprefix(ENVIRONMENT_PREFIX), keys.values(), 0.8)
            if match:
                raise UserError(f"{name} is not a setting; did you mean {ENVIRONMENT_PREFIX}{match.upper()}?")
    return layers


def _find_closest_match(name: str, names: Iterable[str], cutoff: float) -> str | None:
    return next(iter(get_close_matches(name.lower(), list(names), 1, cutoff)), None)


def _append_choices(message: str) -> str:
    """Append the allowed values, which msgspec's message omits."""
    for field in msgspec.inspect.type_info(Settings).fields:  # type: ignore[attr-defined]
        if message.endswith(f"`$.{field.name}`") and isinstance(field.type, msgspec.inspect.LiteralType):
            message += f"; choose from {', '.join(map(str, field.type.values))}"
    return message.replace("$.", "")
