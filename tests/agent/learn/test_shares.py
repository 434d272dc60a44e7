from random import Random

from adapters.codec import encode_event
from agent.cli.fit import FitOptions, fit_recordings
from agent.cli.options import ReadArguments
from agent.learn.corpus import read_episodes
from agent.learn.features.shares import propose_share_fluents
from agent.mind.tracker import Tracker
from rules.events import Action, Label, Signals
from rules.load import parse_model
from rules.syntax import nodes as s

HIGH_FORCE_SHARES = {"rush": 0.45, "rest": 0.1}


def generate_episode(index, signals=("force", "noise", "constant", "lost")):
    """Actions and single samples say little about the intention. The share of a high force says much."""
    random, stream, intention = Random(index), f"s{index}", list(HIGH_FORCE_SHARES)[index % 2]
    yield Label(stream, 0, 400, intention)
    for t in range(400):
        force = random.random() + 2 * (random.random() < HIGH_FORCE_SHARES[intention])
        values = {"force": force, "noise": random.random(), "constant": 1.0, "lost": None}
        yield Signals(stream, t, {name: values[name] for name in signals})
        if random.random() < 0.07:
            yield Action(stream, t + 0.5, random.choice(("push", "pull")))


def generate_episodes(**options):
    return read_episodes(event for index in range(10) for event in generate_episode(index, **options))


def test_fit_finds_the_share_that_tells_intentions_apart(tmp_path):
    recording, output = tmp_path / "events.jsonl", tmp_path / "model.rules"
    recording.write_bytes(b"\n".join(encode_event(x) for index in range(10) for x in generate_episode(index)))
    _, contents = fit_recordings([str(recording)], ReadArguments(), output, FitOptions())
    model = parse_model(contents[output].decode())
    fluents = model.get_statements(s.SignalFluent)
    signals = {condition.signal for fluent in fluents for condition in fluent.start.signal.conditions}
    assert "force" in signals
    assert signals <= {"force", s.Slope("force", 3.0)}
    read = {atom.name for rule in model.get_statements(s.Rule) for term in rule.body for atom in term.atoms}
    assert read >= {fluent.fluent.name for fluent in fluents}
    assert propose_share_fluents(generate_episodes(), model) == []  # a refit adds none
    for index, intention in enumerate(HIGH_FORCE_SHARES, 100):
        tracker = Tracker(model)
        messages = [message for event in generate_episode(index) for message in tracker.observe(event)]
        assert [x for x in messages if x.kind == "belief"][-1].intentions[intention] > 0.8


def test_signals_that_never_vary_give_no_fluent():
    assert propose_share_fluents(generate_episodes(signals=("constant", "lost")), None) == []
