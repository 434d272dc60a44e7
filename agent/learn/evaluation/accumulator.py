"""Running totals of the metrics, so that memory use is independent of the recordings' length."""

from collections import Counter, defaultdict
from operator import add

from msgspec import Struct, field

BINS = 10


class Bin(Struct):
    """The `n` predictions with confidence from `low` to `high`: their mean confidence and accuracy."""

    low: float
    high: float
    n: int
    confidence: float
    accuracy: float


class Scores(Struct, omit_defaults=True):
    """One method's results. `figures` omits each metric that the recordings cannot provide."""

    figures: dict[str, float]
    reliability: dict[str, list[Bin]] = field(default_factory=dict)
    cancellations: dict[str, int] = field(default_factory=dict)


def _make_ratio() -> list[float]:
    return [0.0, 0.0]


def _make_bins() -> list[list[float]]:
    return [[0, 0, 0] for _ in range(BINS)]


class MetricAccumulator:
    def __init__(self) -> None:
        self._ratios: dict[str, list[float]] = defaultdict(_make_ratio)
        self._bins: dict[str, list[list[float]]] = defaultdict(_make_bins)
        self._occurrences: Counter[str] = Counter()  # as the predicted or the actual action
        self._hits: Counter[str] = Counter()
        self.counts: Counter[str] = Counter()
        self.cancellations: Counter[str] = Counter()

    def add_ratio(self, metric: str, total: float, count: float = 1) -> None:
        ratio = self._ratios[metric]
        ratio[0] += total
        ratio[1] += count

    def add_classification(self, subject: str, confidence: float, correct: bool) -> None:
        self.add_ratio(f"{subject}_error_pct", 100 * (not correct))
        totals = self._bins[subject][min(int(confidence * BINS), BINS - 1)]
        totals[0] += 1
        totals[1] += confidence
        totals[2] += correct

    def add_next_action(self, predicted: str, actual: str) -> None:
        """Count a next-action prediction for accuracy and macro F1."""
        self._occurrences[predicted] += 1
        self._occurrences[actual] += 1
        self._hits[actual] += predicted == actual
        self.add_ratio("next_accuracy", predicted == actual)

    def merge_totals(self, other: MetricAccumulator) -> None:
        for metric, ratio in other._ratios.items():
            self.add_ratio(metric, *ratio)
        for subject, bins in other._bins.items():
            pairs = zip(self._bins[subject], bins, strict=True)
            self._bins[subject] = [list(map(add, *pair)) for pair in pairs]
        self._occurrences.update(other._occurrences)
        self._hits.update(other._hits)
        self.counts.update(other.counts)
        self.cancellations.update(other.cancellations)

    def compute_scores(self) -> Scores:
        figures = {metric: total / count for metric, (total, count) in self._ratios.items() if count}
        if self._hits:
            scores = [2 * hits / self._occurrences[name] for name, hits in self._hits.items()]
            figures["next_macro_f1"] = sum(scores) / len(scores)
        reliability = {}
        for subject, bins in self._bins.items():
            gap = sum(abs(confidence - correct) for _, confidence, correct in bins)
            figures[f"{subject}_ece"] = gap / sum(n for n, _, _ in bins)
            reliability[subject] = [
                Bin(i / BINS, (i + 1) / BINS, int(n), round(confidence / n, 4), round(correct / n, 4))
                for i, (n, confidence, correct) in enumerate(bins)
                if n
            ]
        rounded = {metric: round(value, 4) for metric, value in figures.items()}
        return Scores(rounded | dict(self.counts), reliability, dict(self.cancellations.most_common()))
