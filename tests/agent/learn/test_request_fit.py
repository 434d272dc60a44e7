from random import Random

import numpy as np
import pytest

from agent.learn.requests import LabelledPlan, fit_settings, fit_trees
from agent.mind.requests.answers import rank_objects
from agent.mind.requests.model import KindDescription, RequestModel, Subgoal
from agent.mind.requests.ranker import build_meaning_table, compute_meaning_probabilities
from agent.mind.requests.situation import Situation
from rules.errors import UserError
from rules.load import load_model

KINDS = {
    kind: KindDescription((category,), ())
    for kind, category in (("bolt", "part"), ("nut", "part"), ("saw", "tool"))
}


@pytest.fixture(scope="module")
def settings():
    [data] = load_model("handmethat").weight_files.values()
    plans = [
        LabelledPlan("pack", [(f"{kind}#{n}", "crate#0") for n in range(3)], 1) for kind in ("bolt", "nut")
    ]
    return fit_settings(RequestModel.from_bytes(data).settings.vocabulary, KINDS, plans)


def test_a_goal_pools_the_kinds_of_a_category(settings):
    assert [goal.subgoals for goal in settings.goals] == [(Subgoal(("bolt", "nut"), "crate"),)]


def test_the_trees_learn_a_preference_that_the_speaker_model_lacks(settings):
    """These people mean the bolt on their own bench in 80% of requests, though it saves them no step."""
    facts = [("inside", ("bolt#0", "crate#0")), ("ontop", ("bolt#1", "bench")), ("ontop", ("bolt#2", "rack"))]
    actions = [("put", ("bolt#0", "crate#0")), ("move_to", ("bench",))]
    table, random = build_meaning_table(Situation(settings, facts, actions, [])), Random(0)
    meanings = [frozenset(["bolt#1" if random.random() < 0.8 else "bolt#2"]) for _ in range(1000)]
    model = RequestModel.from_bytes(RequestModel(settings, fit_trees([table] * 1000, meanings)).to_bytes())

    def find_best(probabilities):
        return rank_objects(zip(table.meanings, probabilities, strict=True), set())[0]

    assert find_best(np.exp(table.log_prior))[0] == "bolt#2"
    assert find_best(compute_meaning_probabilities(table, model.trees)) == (
        "bolt#1",
        pytest.approx(0.8, abs=0.05),
    )


def test_other_bytes_are_no_request_model():
    with pytest.raises(UserError, match="invalid request model"):
        RequestModel.from_bytes(b"weights")
