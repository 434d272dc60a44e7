"""The declarations of a model that is learned afresh, and the statements that it keeps from the given one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from agent.learn.authorship import STRUCTURAL_SETTINGS, get_subject, split_by_author
from agent.learn.corpus import Episode, list_action_labels
from agent.learn.features.matrix import Body
from rules import limits
from rules.errors import UserError
from rules.events import get_object_kind
from rules.model import Model
from rules.syntax import nodes as s

_MAX_KINDS = 500
_ARGUMENT_TYPE = "thing"
_WORLD_SETTINGS = ("threshold", "release", "timezone", "hypotheses", "skip")
_OBSERVABLE_TERMS = ("last", "earlier", "time", "atom")


@dataclass(frozen=True)
class ModelSkeleton:
    statements: list[s.Statement]  # all that features need: actions, kinds, fluents and their effects
    intentions: list[str]
    bodies: list[Body]  # the given rules' conditions, as extra candidates
    kept: list[s.Statement]  # the author's other statements, which apply on top of the learned ones
    declared: dict[str, s.Declaration]  # the given intentions, with `lasts` only if the author set it

    @property
    def can_select_hypothesis_limit(self) -> bool:
        """Kept rules are in no fold's model, so the folds cannot tell how many hypotheses they need."""
        is_stated = any(isinstance(x, s.Setting) and x.name == "hypotheses" for x in self.statements)
        has_kept_rules = any(
            isinstance(x, s.Rule | s.Plan | s.Completion | s.Tempo | s.Noise) for x in self.kept
        )
        return bool(self.intentions) and not is_stated and not has_kept_rules

    def merge_learned_statements(self, learned: list[s.Statement]) -> list[s.Statement]:
        """Add the kept statements. Each replaces the learned one with the same subject."""
        subjects = set(map(get_subject, self.kept))
        merged = [self._restore_declaration(x) for x in learned if get_subject(x) not in subjects] + self.kept
        has_hints = any(isinstance(x, s.Rule) and x.effect == "hint" for x in self.kept)
        if has_hints and not any(isinstance(x, s.Setting) and x.name == "hints" for x in merged):
            # At the default share, a few kept hints alone would hold every intention below its threshold.
            merged.append(s.Setting("hints", 0))
        return merged

    def _restore_declaration(self, statement: s.Statement) -> s.Statement:
        if isinstance(statement, s.Declaration) and (given := self.declared.get(statement.atoms[0].name)):
            return replace(given, lasts=given.lasts or statement.lasts)
        return statement


def declare_actions(episodes: Sequence[Episode], given: Model | None = None) -> s.Declaration:
    """Declare each action with its arity in `given`, or else the greatest that it has in `episodes`."""
    arities: Counter[str] = Counter()
    for action in (action for episode in episodes for action in episode.actions):
        arities[action.action] = max(arities[action.action], len(action.args))
    if given:
        for name in given.get_names("action"):
            arities[name] = len(given.symbols[name].types)
    if len(arities) > limits.ACTIONS:
        raise UserError(
            f"{len(arities)} different actions, but a model holds {limits.ACTIONS}; put objects in `args`"
        )
    atoms = (s.Atom(name, (_ARGUMENT_TYPE,) * arities[name]) for name in sorted(arities))
    return s.Declaration("action", tuple(atoms))


def build_skeleton(episodes: Sequence[Episode], given: Model | None, unnamed_count: int) -> ModelSkeleton:
    """The last `unnamed_count` intentions are placeholders, to be discovered and named."""
    given = given or Model([])
    authorship = split_by_author(given)
    previous, retained = authorship.authored + authorship.learned, authorship.retained
    world = [x for x in retained if _is_world_statement(x)]
    kept = [x for x in retained if not (_is_world_statement(x) or _is_regenerated(x))]
    declared = {
        x.atoms[0].name: x if x in retained else replace(x, lasts=None)
        for x in previous
        if isinstance(x, s.Declaration) and x.sort == "intention"
    }
    unchanged = {*world, *kept}
    replaced = [x for x in previous if x not in unchanged and getattr(x, "sort", None) != "intention"]
    comments = "\n".join(text for x in replaced for text in (x.heading, x.note) if text)
    actions = replace(declare_actions(episodes, given), heading=comments)
    intentions = sorted({label.intention for episode in episodes for label in episode.labels}.union(declared))
    fluents = [name for name in given.get_names("fluent") if name not in given.relations]
    _check_unique_names(
        {"an action": [x.name for x in actions.atoms], "an intention": intentions, "a fluent": fluents}
    )
    if intentions and not any(any(list_action_labels(episode)) for episode in episodes):
        raise UserError(
            f"no action lies within a label, so nothing shows what {intentions[0]} is; "
            "add labels with the actions' stream and clock, or use --intentions without --rules"
        )
    intentions += [f"unnamed {index}" for index in range(unnamed_count)]
    if len(intentions) > limits.LATENT_TYPES:
        raise UserError(f"{len(intentions)} intentions, but a model holds {limits.LATENT_TYPES}; merge some")
    kinds = _list_kinds(episodes, given)
    statements: list[s.Statement] = [s.Setting("format", s.FORMAT), actions]
    if kinds and any(atom.args for atom in actions.atoms):
        statements.append(s.Kinds(_ARGUMENT_TYPE, tuple(kinds)))
    rules = [x for x in replaced if isinstance(x, s.Rule) and x.effect == "multiply"]
    observable = (tuple(term for term in rule.body if term.kind in _OBSERVABLE_TERMS) for rule in rules)
    bodies = [body for body in dict.fromkeys(observable) if body and _has_only_known_kinds(body, kinds)]
    return ModelSkeleton(statements + world, intentions, bodies, kept, declared)


def _list_kinds(episodes: Sequence[Episode], given: Model) -> list[str]:
    args = (arg for episode in episodes for action in episode.actions for arg in action.args)
    counts = Counter(map(get_object_kind, args))
    frequent = {kind for kind, count in counts.most_common(_MAX_KINDS) if count > 1 and kind not in ("", "_")}
    return sorted(frequent.union(*(map(get_object_kind, x.kinds) for x in given.get_statements(s.Kinds))))


def _check_unique_names(by_sort: dict[str, list[str]]) -> None:
    for first, second in combinations(by_sort, 2):
        if duplicates := set(by_sort[first]).intersection(by_sort[second]):
            raise UserError(f"{min(duplicates)} names both {first} and {second}; rename one")


def _is_regenerated(statement: s.Statement) -> bool:
    """Whether the statement follows from the data and the form of the learned model, whoever wrote it."""
    if isinstance(statement, s.Setting):
        return statement.name in ("format", *STRUCTURAL_SETTINGS)
    return isinstance(statement, s.Declaration | s.Kinds)


def _is_world_statement(statement: s.Statement) -> bool:
    if isinstance(statement, s.Declaration):
        return statement.sort == "fluent"
    if isinstance(statement, s.Setting):
        return statement.name in _WORLD_SETTINGS
    if isinstance(statement, s.Spatial | s.Landmark | s.Zone | s.Onset):
        return True
    return isinstance(statement, s.Effect | s.Initially | s.Derived | s.Unique | s.Shared | s.SignalFluent)


def _has_only_known_kinds(body: Body, kinds: list[str]) -> bool:
    """A condition on a kind that the recordings lack cannot be fitted."""
    return all(
        arg in kinds for term in body for atom in term.atoms for arg in atom.args if isinstance(arg, str)
    )
