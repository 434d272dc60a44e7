import json
import sys

import pytest
import torch
from safetensors.torch import save_file

from adapters.codec import encode_event
from agent.learn.batch import encode_episodes
from agent.learn.corpus import Episode, read_episodes
from agent.learn.encoder import require_torch
from agent.learn.encoder.network import AttentionEncoder
from agent.learn.encoder.scoring import score_encoder
from agent.learn.encoder.smoothing import compute_elbo, smooth
from agent.learn.encoder.storage import load_encoder, save_encoder
from agent.learn.encoder.training import fit_encoder
from agent.learn.evaluation import evaluate
from agent.mind.sampling import sample
from rules.compiler.program import compile_model
from rules.errors import UserError
from rules.events import Action
from rules.load import parse_model
from rules.syntax import nodes as s

RULES = "action a, b. mental m. grid 250ms. 0.3 :: a. 0.02 :: b. 0.2 :: m. 2 :: b <- m decay 500ms."
MODEL = parse_model(RULES)
CHORES = parse_model(
    """action a, b, c. intention tea, wash lasts 30s. focus 1. pace 1. 0.3 :: tea. 0.3 :: wash.
    x4 :: a <- during tea. x4 :: b <- during wash."""
)


@pytest.fixture(scope="module", autouse=True)
def use_one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def sample_episodes(model, streams, seed, seconds=15.0):
    return read_episodes(sample(model, streams, seconds, seed), (0.0, seconds))


def compute_log_likelihood(model, episodes):
    program = compile_model(model)
    return encode_episodes(program, episodes).run_filter(program.tables).log_likelihood.sum()


@pytest.fixture(scope="module")
def trained():
    return fit_encoder(MODEL, sample_episodes(MODEL, 60, seed=1), refine_rules=False, steps=120)


@pytest.mark.parametrize("windowed", [True, False])
def test_training_raises_the_bound_towards_the_trackers_likelihood_and_not_past_it(trained, windowed):
    (model, encoder), episodes = trained, sample_episodes(MODEL, 40, seed=2)
    episodes = episodes if windowed else [Episode(e.stream, e.events) for e in episodes if e.events]
    before, after = (
        compute_elbo(model, e, episodes) for e in (AttentionEncoder(compile_model(model)), encoder)
    )
    upper_bound = compute_log_likelihood(model, episodes)
    assert before < after < upper_bound
    assert upper_bound - after < (upper_bound - before) / 2


def test_mental_event_is_located_just_before_the_action_that_it_explains(trained):
    episode = Episode("s", [Action("s", t, name) for t, name in [(1, "a"), (2, "a"), (3, "b"), (4, "a")]])
    cells = list(smooth(*trained, [episode], attention=True))
    likeliest = max(cells, key=lambda cell: cell.p["m"] / (cell.until - cell.t))
    assert 2.5 <= likeliest.t < likeliest.until <= 3
    assert [(x.t, x.action) for x in likeliest.attention] == [(a.t, a.action) for a in episode.actions]
    assert all(0 < sum(head) <= 1.001 for head in zip(*(x.heads for x in likeliest.attention), strict=True))


def test_joint_training_corrects_wrong_weights():
    wrong, episodes = parse_model(RULES.replace("0.3 :: a", "0.6 :: a")), sample_episodes(MODEL, 30, seed=1)
    calls = []
    model, _ = fit_encoder(wrong, episodes, lambda *x: calls.append(x), refine_rules=False, steps=150)
    assert compute_log_likelihood(model, episodes) > compute_log_likelihood(wrong, episodes) + 10
    assert calls == [(n, 150) for n in range(1, 151)]


def test_training_runs_the_rule_search():
    episodes = sample_episodes(
        parse_model("action a, b. 0.3 :: a. 0.02 :: b. 2 :: b <- a decay 500ms."), 40, seed=1
    )
    model, encoder = fit_encoder(parse_model("action a, b. mental m. grid 1s."), episodes, steps=12)
    assert ("b", "a") in {
        (r.head.name, r.body[0].atoms[0].name) for r in model.get_statements(s.Rule) if r.body
    }
    assert compute_elbo(model, encoder, episodes) < compute_log_likelihood(model, episodes)


@pytest.mark.parametrize("causal", [True, False])
def test_only_the_causal_encoder_ignores_later_actions(causal):
    encoder, past = (
        AttentionEncoder(compile_model(MODEL), causal=causal),
        [Action("s", 0.0, "a"), Action("s", 1.0, "b")],
    )
    first, second = (
        [cell.p["m"] for cell in smooth(MODEL, encoder, [Episode("s", past + rest)]) if cell.until <= 1]
        for rest in ([Action("s", 1.2, "b")], [Action("s", 3.0, "a")])
    )
    assert (first == pytest.approx(second, abs=2e-6)) == causal


def test_smoothing_is_independent_of_other_episodes(trained):
    episodes = sample_episodes(MODEL, 3, seed=3)
    alone = [cell.p["m"] for cell in smooth(*trained, episodes[1:2])]
    among = [cell.p["m"] for cell in smooth(*trained, episodes) if cell.stream == episodes[1].stream]
    assert alone == pytest.approx(among, abs=1e-5)


def test_smoothing_has_a_lower_brier_score_than_filtering():
    train, test = sample_episodes(CHORES, 8, 1, 200.0), sample_episodes(CHORES, 4, 2, 200.0)
    model, encoder = fit_encoder(CHORES, train, steps=100)
    live = evaluate(model, test, baselines=False).methods["model"].figures
    assert score_encoder(model, encoder, test).figures["intention_brier"] < 0.9 * live["intention_brier"]
    # Under `pace` an intention arises with an action.
    assert all(cell.action for cell in smooth(model, encoder, test) if cell.p)


def test_unlabelled_training_gives_onsets_but_no_active_intentions():
    episodes = [Episode(e.stream, e.events) for e in sample_episodes(CHORES, 2, 1, 60.0)]
    cells = list(smooth(*fit_encoder(CHORES, episodes, steps=5), episodes))
    assert any(cell.p for cell in cells)
    assert all(cell.intentions is None for cell in cells)


def test_model_without_latent_events_is_rejected():
    with pytest.raises(UserError, match="no mental event or intention"):
        fit_encoder(parse_model("action a."), [Episode("s", [Action("s", 0.0, "a")])])


def test_saved_weights_load_only_with_matching_rules(trained, tmp_path):
    (model, encoder), episodes, rules = trained, sample_episodes(MODEL, 1, seed=4), tmp_path / "m.rules"
    path = save_encoder(encoder, model, rules)
    assert list(smooth(model, load_encoder(model, rules), episodes)) == list(smooth(*trained, episodes))
    with pytest.raises(UserError, match="not trained with"):
        load_encoder(parse_model(RULES + " a <- b."), rules)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(UserError, match="damaged"):
        load_encoder(model, rules)
    save_file({}, path, {"intentd_encoder": "2"})
    with pytest.raises(UserError, match="later intentd"):
        load_encoder(model, rules)


def test_a_missing_torch_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UserError, match=r"intentd\[learn\]"):
        require_torch()


def test_smooth_and_eval_find_the_weights_beside_the_rules(intentd, trained, tmp_path):
    rules, file = tmp_path / "m.rules", tmp_path / "events.jsonl"
    rules.write_text("# A comment changes nothing.\n" + RULES)
    file.write_bytes(b"\n".join(map(encode_event, sample(MODEL, 2, 15.0, 5))))
    arguments = file, "--model", rules, "--window", 0, 15
    refused = intentd("smooth", *arguments)
    assert (refused.returncode, "fit --encoder" in refused.stderr) == (2, True)
    save_encoder(trained[1], MODEL, rules)
    cells = [json.loads(line) for line in intentd("smooth", *arguments, "--attention").stdout.splitlines()]
    assert (cells[0]["t"], cells[-1]["until"], len(cells[0]["attention"][0]["heads"])) == (0, 15, 4)
    methods = json.loads(intentd("eval", *arguments, "--json").stdout)["methods"]
    assert methods["encoder"]["figures"]["elbo"] < methods["model"]["figures"]["log_likelihood"]
