import pytest

from agent.daemon.settings import load_settings
from agent.protocol.address import Address, parse_address
from rules.errors import UserError


def load_toml(tmp_path, text, environment=None, **options):
    (tmp_path / "intentd.toml").write_bytes(text.encode())
    return load_settings(tmp_path / "intentd.toml", environment or {}, **options)


def test_options_override_the_environment_which_overrides_the_file(tmp_path):
    text = 'prefix = "file"\ngrace = 1\nkeepalive = 5\n'
    environment = {"INTENTD_PREFIX": "env", "INTENTD_GRACE": "2.5", "INTENTD_DETAIL": "true"}
    settings = load_toml(tmp_path, text, environment, prefix="option", detail=None)
    assert (settings.prefix, settings.grace, settings.keepalive, settings.detail) == ("option", 2.5, 5, True)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    assert load_toml(tmp_path, '\ufeffprefix = "a/b"\r\n\r\ngrace = 1\r\n') == load_toml(
        tmp_path, 'prefix = "a/b"\ngrace = 1'
    )


def test_a_model_file_is_found_beside_the_settings(tmp_path):
    assert load_toml(tmp_path, 'model = "my.rules"').model == str(tmp_path / "my.rules")
    assert load_toml(tmp_path, 'model = "driving"').model == "driving"


def test_presets_and_tables_give_the_bare_value_topics(tmp_path):
    text = '[[values]]\ntopic = "van/+/kmh"\nunit = "km/h"'
    sources = load_toml(tmp_path, text, {"INTENTD_PRESETS": "teslamate, teslamate"}).get_bare_sources()
    assert [source.topic for source in sources] == [
        *(f"teslamate/cars/+/{name}" for name in ("speed", "shift_state", "state")),
        "van/+/kmh",
    ]


@pytest.mark.parametrize(
    ("text", "environment", "message"),
    [
        ('brocker = "x"', {}, "intentd.toml: there is no setting 'brocker'; did you mean broker"),
        ("[mqtt]\nport = 1", {}, "no setting 'mqtt'; choose from model, models, broker"),
        ("grace =", {}, "intentd.toml: not valid TOML.*"),
        ("grace = -1", {}, "intentd.toml: .*>= 0.*grace"),
        ("grace = nan", {}, "intentd.toml: .*grace"),
        ('encoding = "xml"', {}, "choose from json, msgpack"),
        ('prefix = "a/#"', {}, "intentd.toml: prefix 'a/#'"),
        ('presets = ["tesla"]', {}, "no preset 'tesla': choose from teslamate"),
        ('[[values]]\ntopic = "a/+"\nunits = "mph"', {}, "intentd.toml: .*unknown field `units`"),
        ('[[values]]\ntopic = "a/+"', {}, "intentd.toml: .*set unit"),
        ("", {"INTENTD_KEEPALIVE": "soon"}, "^INTENTD_KEEPALIVE: "),
        ("", {"INTENTD_PASWORD": "x"}, "did you mean INTENTD_PASSWORD"),
        ('password = "x"', {}, "needs a user name"),
    ],
)
def test_an_error_names_its_source(tmp_path, text, environment, message):
    with pytest.raises(UserError, match=message):
        load_toml(tmp_path, text, environment)


def test_variables_that_a_container_platform_sets_are_ignored():
    environment = {"INTENTD_PORT": "tcp://127.0.0.1:80", "INTENTD_SERVICE_HOST": "127.0.0.1"}
    assert load_settings(None, environment) == load_settings(None, {})


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("mqtt://127.0.0.1:99", Address("127.0.0.1", 99)),
        ("localhost", Address("localhost", 1883)),
        ("mqtt://[::1]:99/", Address("::1", 99)),
        ("mqtt://me:a%2Fb@localhost", Address("localhost", 1883, "me", "a/b")),
    ],
)
def test_an_address_is_parsed(url, address):
    assert parse_address(url) == address


@pytest.mark.parametrize(
    "url",
    ["mqtt://me:hunter2", "mqtt://me:hunter2/x@localhost", "http://me:hunter2@localhost", "", "mqtt://a..b"],
)
def test_a_bad_address_is_refused_without_being_quoted(url):
    with pytest.raises(UserError, match="mqtt://HOST:PORT") as raised:
        parse_address(url)
    assert "hunter2" not in str(raised.value)


def test_settings_print_without_credentials():
    settings = load_settings(None, {"INTENTD_PASSWORD": "hunter2"}, broker="mqtt://me:hunter3@localhost")
    assert "hunter" not in f"{settings} {settings!r} {settings.get_address()} {settings.get_address()!r}"
