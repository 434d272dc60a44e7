"""Collects the tracker's predictions, exactly as a replay publishes them."""

from collections import defaultdict
from collections.abc import Callable

from agent.learn.corpus import Episode
from agent.learn.evaluation.predictions import AssistStart, EpisodePredictions, StepPrediction, get_atom_name
from agent.mind.messages import Assist, Belief, Intention, Message
from agent.mind.tracker import Tracker
from rules.events import Action
from rules.world.state import Assignment, get_event_time


class EvaluationTracker(Tracker):
    """A tracker that also forecasts three actions ahead, without the rest of `detail`."""

    def predict_episode(self, episode: Episode, on_action: Callable[[], None]) -> EpisodePredictions:
        predictions, action_t = EpisodePredictions(), None
        for event in episode.events:
            _record_messages(predictions, self.advance(get_event_time(event)))
            messages = self.observe(event)
            if isinstance(event, Action) and event.by is None:
                predictions.steps.append(self._build_prediction(messages))
                action_t = event.t
                on_action()
            elif (
                isinstance(event, Assignment) and event.t == action_t
            ):  # from the action's own tracking frame
                predictions.steps[-1] = self._build_prediction(messages)
            _record_messages(predictions, messages)
        _record_messages(predictions, self.advance(episode.window[1]) if episode.window else self.finish())
        self.forget(episode.stream)
        return predictions

    def _build_prediction(self, messages: list[Message]) -> StepPrediction:
        belief = next(message for message in messages if isinstance(message, Belief))
        by_name: dict[str, float] = defaultdict(float)
        for atom, p in belief.intentions.items():
            by_name[get_atom_name(atom)] += p
        stream = self.get_stream(belief.stream)
        assert stream
        path = stream.history.forecast_path(belief.t)
        return StepPrediction(
            belief.next.p, belief.next.t, by_name, [(item.step.action, item.step.t) for item in path]
        )


def _record_messages(predictions: EpisodePredictions, messages: list[Message]) -> None:
    for message in messages:
        if isinstance(message, Intention) and message.state == "started":
            predictions.triggers.append((message.t, get_atom_name(message.intention)))
        elif isinstance(message, Assist) and message.state == "start":
            predictions.assist_starts.append(AssistStart(message, len(predictions.steps)))
        elif isinstance(message, Assist) and message.state == "cancel":
            predictions.cancellations.append(str(message.reason))
            predictions.cancel_times[message.id] = message.t
