"""The source of `requested` conditions: the objects that the person's open request may mean.

A request is ranked when it is made, and again when a description has added to the scene. One object is offered at
a time, and the next only after the robot has reported `declined` or `failed`.
"""

from typing import NamedTuple

from agent.mind.decide.offers import find_offer
from agent.mind.state.records import OpenRequest, RequestCandidate, StreamState
from rules.errors import UserError
from rules.events import Action, Fact
from rules.model import Model
from rules.syntax import nodes as s
from rules.world.state import World, WorldEvent
lazy from agent.mind.requests.answers import explain_object, list_words, rank_objects
lazy from agent.mind.requests.model import RequestModel
lazy from agent.mind.requests.ranker import build_meaning_table, compute_meaning_probabilities
lazy from agent.mind.requests.situation import Situation

_MAX_ACTIONS = 96
_MAX_CONSTRAINTS = 16
_MAX_CANDIDATES = 64
_MIN_FACT_P = 0.5


class RequestAnswer(NamedTuple):
    args: tuple[str, str, str]  # the object, its holder and its place
    p: float
    reason: str
    is_provisional: bool  # some places have not been searched


class RequestInterpreter:
    """Shared by all streams of a model."""

    def __init__(self, model: Model, statement: s.LearnedRequest) -> None:
        if statement.file not in model.weight_files:
            raise UserError(
                f"{model.source.name}: {statement.file} is not loaded; read the model with load_model"
            )
        self._model = RequestModel.from_bytes(model.weight_files[statement.file])
        self._vocabulary = vocabulary = self._model.settings.vocabulary
        self._recorded_actions = {vocabulary.move, vocabulary.take, vocabulary.put, vocabulary.open}

    def observe_event(
        self, state: StreamState, world: World, event: WorldEvent, action: Action | None
    ) -> None:
        """`action` is `event` if it is the person's own and latest, and they probably did it."""
        vocabulary = self._vocabulary
        if action is None:
            if isinstance(event, Fact) and event.fluent == vocabulary.describing and state.request:
                self._rank_candidates(state, state.request, world)
        elif action.action == vocabulary.request:
            state.request = None
            if len(action.args) == 2 and action.args[0] == vocabulary.verb:
                words = list_words(vocabulary, action.args[1], state.request_constraints)
                state.request = OpenRequest(words)
                self._rank_candidates(state, state.request, world)
            state.request_constraints = []
        elif action.action in self._recorded_actions:
            state.request_history.append((action.action, action.args))
            del state.request_history[:-_MAX_ACTIONS]
            if action.action == vocabulary.take:  # the person has served themselves
                state.request = None
        if isinstance(event, Fact) and event.fluent == vocabulary.constraint and len(event.args) == 2:
            others = [args for args in state.request_constraints[-_MAX_CONSTRAINTS:] if args != event.args]
            state.request_constraints = (
                [*others, event.args] if event.holds and event.p >= _MIN_FACT_P else others
            )

    def _rank_candidates(self, state: StreamState, request: OpenRequest, world: World) -> None:
        facts = [fact for fact, p in world.facts.items() if p >= _MIN_FACT_P]
        if (self._vocabulary.describing, ()) in facts:
            return
        situation = Situation(self._model.settings, facts, state.request_history, request.words)
        is_unchanged = (
            len(situation.objects) <= request.object_count
            and situation.unsearched_count == request.unsearched_count
        )
        # Without a scene, the only known objects are those that the person has just put away.
        if is_unchanged or situation.objects.keys() <= {name for name, _ in situation.transfers}:
            return
        table = build_meaning_table(situation)
        probabilities = compute_meaning_probabilities(table, self._model.trees).tolist()
        request.meanings = [(tuple(sorted(x)), p) for x, p in zip(table.meanings, probabilities, strict=True)]
        request.object_count, request.unsearched_count = len(situation.objects), situation.unsearched_count
        offered = {name: request.candidates[name] for name in request.assist_ids}
        request.candidates = {
            name: RequestCandidate(
                situation.objects[name].holder,
                situation.objects[name].place,
                explain_object(situation, name, table.needed_p[name]),
            )
            for name, _ in rank_objects(request.meanings, set())[:_MAX_CANDIDATES]
        } | offered


def list_answers(state: StreamState) -> list[RequestAnswer]:
    """Return the objects that have been neither declined nor given up, the likeliest first."""
    if (request := state.request) is None:
        return []
    outcomes = _get_outcomes(state, request)
    declined = {name for name, outcome in outcomes.items() if outcome == "declined"}
    # An offered object that the robot now carries is absent from a later ranking.
    ranking = dict(rank_objects(request.meanings, declined))
    ranking |= {name: ranking.get(name, 0.0) for name, outcome in outcomes.items() if outcome is None}
    return [
        RequestAnswer(
            (name, candidate.holder, candidate.place), p, candidate.reason, request.unsearched_count > 0
        )
        for name, p in ranking.items()
        if (candidate := request.candidates.get(name)) and outcomes.get(name) is None
    ]


def get_standing_answer(state: StreamState) -> str | None:
    """Return the object that has been offered, and neither declined nor given up."""
    outcomes = _get_outcomes(state, state.request) if state.request else {}
    return next((name for name, outcome in outcomes.items() if outcome is None), None)


def _get_outcomes(state: StreamState, request: OpenRequest) -> dict[str, str | None]:
    """Return for each offered object `declined`, `failed` if no retry is left, or None."""
    outcomes: dict[str, str | None] = dict.fromkeys(request.assist_ids)
    open_ids = [assist.message.id for assist in state.assists.values()]
    for name, assist_id in request.assist_ids.items():
        if ended := state.ended_assists.get(assist_id):
            offer = find_offer(state, ended.key)
            will_retry = offer is not None and offer.restart_delay is not None
            if ended.reason == "declined" or (ended.reason == "failed" and not will_retry):
                outcomes[name] = ended.reason
        elif assist_id not in open_ids:  # its record has been dropped
            outcomes[name] = "failed"
    return outcomes
