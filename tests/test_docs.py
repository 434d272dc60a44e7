"""The manual's commands and examples, run as they are written."""

import ast
import gzip
import os
import pkgutil
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import msgspec
import pytest
from typer.main import get_command

from adapters.codec import encode_event
from adapters.recordings import FORMATS, read_events
from agent.cli.main import app
from agent.daemon.settings import Settings
from agent.mind.tracker import Tracker
from rules.load import parse_model
from rules.syntax.parser import parse_statements
from rules.syntax.source import Source
from tests.agent.live import read_until

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]


def find_page(name):
    (page,) = DOCS.rglob(f"{name}.md")
    return page


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def collect_examples(language):
    return [
        pytest.param(text, id=f"{page.stem}-{n}")
        for page in PAGES
        for n, text in enumerate(extract_code_blocks(page, language), 1)
    ]


async def test_the_tutorial_leads_from_a_table_to_a_subscriber(mosquitto, tmp_path):
    page, directory = DOCS / "tutorial.md", shutil.copytree(DOCS / "examples", tmp_path / "work")
    init, broker, run, follow, act = extract_code_blocks(page, "sh")
    assert broker.startswith("mosquitto ")  # the fixture replaces it, on a free port
    (directory / "follow.py").write_text(
        extract_code_blocks(page, "python")[0].replace("1883", str(mosquitto.port))
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("INTENTD_")}
    environment |= {"INTENTD_BROKER": mosquitto.url, "XDG_STATE_HOME": str(tmp_path), "PYTHONPATH": str(ROOT)}
    programs = {"intentd": [sys.executable, "-m", "agent.cli"], "python": [sys.executable]}
    started = []

    def start_command(command):
        program, *args = shlex.split(command.replace("1883", str(mosquitto.port)).rstrip("& \n"))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(subprocess.Popen([*programs[program], *args], cwd=directory, env=environment, **pipes))
        return started[-1]

    try:
        await read_until(start_command(init).stdout, "Wrote intentd.toml")
        await read_until(start_command(run.replace("--ui", "--ui --ui-port 0")).stdout, "online")
        subscriber = start_command(follow).stdout
        await read_until(subscriber, "listening")
        start_command(act)
        (expected,) = extract_code_blocks(page, "text")
        assert await read_until(subscriber, "teabag") == expected
    finally:
        for process in started:
            with process:
                process.kill()


@pytest.mark.parametrize("text", collect_examples("python"))
def test_a_python_example_imports_what_exists(text):
    tree = ast.parse(text)
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert imports
    exec(compile(ast.Module(imports, []), "example", "exec"), {})


@pytest.mark.parametrize(
    ("page", "expected_output"),
    [
        ("python", r"start turn_on\(sink\)\n"),
        ("events", r"\S+ \d"),
        ("evaluation", r"0\.\d"),
        ("tracks", "Scene"),
    ],
)
def test_a_python_example_runs_on_the_files_it_names(page, expected_output, tmp_path, monkeypatch, capsys):
    """For examples that train a network or need a broker, only the imports are tested."""
    monkeypatch.chdir(tmp_path)
    events = b"\n".join(map(encode_event, read_events(str(DOCS / "examples/log.csv"))))
    Path("friday.jsonl").write_bytes(events)
    Path("monday.jsonl.gz").write_bytes(gzip.compress(events))
    Path("home.rules").write_text(
        "action fill(thing), pour(thing). intention make_tea. plan make_tea: fill(kettle), pour(kettle)."
    )
    Path("biwi_eth.txt").write_text("".join(f"{10 * n} 1 {n / 2} 0\n" for n in range(9)))
    exec(extract_code_blocks(find_page(page), "python")[0], {"payload": b'{"entities": []}', "now": 0.0})
    assert re.match(expected_output, capsys.readouterr().out)


@pytest.mark.parametrize("text", collect_examples("prolog"))
def test_a_rule_example_is_in_the_language(text):
    assert parse_statements(Source("example", text))


@pytest.mark.parametrize("page", ["daemon", "mapping", "telemetry"])
def test_the_settings_shown_are_valid(page):
    tables = [tomllib.loads(text) for text in extract_code_blocks(find_page(page), "toml")]
    assert tables
    for table in tables:
        assert msgspec.convert(table, Settings) != Settings()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_commands_and_options_shown_exist(page):
    commands = get_command(app).commands
    for text in extract_code_blocks(page, "sh"):
        for name, rest in re.findall(r"(?:^|\| )intentd ([a-z]+)([^|#\n]*)", text, re.MULTILINE):
            options = {option for parameter in commands[name].params for option in parameter.opts}
            assert set(re.findall(r"(?<![\w-])--[a-z-]+", rest)) <= {*options, "--help"}, name


def collect_anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_relative_links_and_anchors_resolve(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in collect_anchors(target), f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_dotted_python_names_shown_exist(page):
    for name in re.findall(r"`((?:agent|adapters|rules)(?:\.\w+)+)", page.read_text()):
        assert pkgutil.resolve_name(name) is not None


def test_the_tracker_members_shown_exist():
    cells = re.findall(r"^\| (`[a-z].*?) \|", find_page("python").read_text(), re.MULTILINE)
    names = re.findall(r"`(\w+)", " ".join(cells))
    assert "observe" in names
    tracker = Tracker(parse_model("action wave."))
    assert [name for name in names if not hasattr(tracker, name)] == []


def test_every_setting_is_documented():
    names = re.findall(r"`\[*(\w+)\]*`", find_page("daemon").read_text())
    assert [name for name in Settings.__struct_fields__ if name not in names] == []


def test_every_command_and_format_is_listed():
    commands, events = (find_page(page).read_text() for page in ("commands", "events"))
    assert [name for name in get_command(app).commands if f"| [`{name}`]" not in commands] == []
    assert [name for name in FORMATS if f"| `{name}` |" not in events] == []
