"""Learns from tracks: a factorized model whose choice of action comes from the spatial rule search."""

from collections.abc import Callable, Sequence

import numpy as np

from agent.learn.batch import Floats, LabelConstraints, encode_episodes
from agent.learn.corpus import Episode, drop_windows, read_episodes
from agent.learn.factorized.assignments import LatentAssignments
from agent.learn.factorized.learner import FactorizedLearner
from agent.learn.factorized.stages import fit_factorized_model
from agent.learn.optimize.column_generation import ALL_ROWS
from agent.learn.result import FitResult, Progress
from agent.learn.scenes import delay_relations, derive_relations
from agent.learn.sections import strip_titles
from agent.learn.skeleton import ModelSkeleton, build_skeleton
from agent.learn.spatial.calibration import add_spatial_hints
from agent.learn.spatial.learner import ChoiceProblem, RuleSearch, refit_kernels
from rules.compiler.program import compile_model
from rules.events import Event
from rules.model import Model
from rules.scenes import Scene
from rules.spatial_kernels import DEFAULT_KERNELS, ZONE_RELATION, build_statement
from rules.syntax import nodes as s

_KERNEL_ROUNDS = 2


def fit_tracks(
    episodes: Sequence[Episode],
    given: Model | None,
    recorded: Sequence[Event | Scene],
    search: RuleSearch,
    progress: Progress,
) -> FitResult:
    """`recorded` is what `episodes` were read from. The spatial kernels are fitted only if it has scenes."""
    skeleton = build_skeleton(episodes, given, 0)
    has_scenes = any(isinstance(item, Scene) for item in recorded)
    added = _list_default_kernels(Model(skeleton.statements), skeleton, has_scenes, given)
    world = Model([*skeleton.statements, *added])
    progress("reading conditions")
    episodes = _derive_episodes(recorded, world) if has_scenes and added else drop_windows(episodes)
    problem = ChoiceProblem(world, episodes, skeleton)
    choice_model = search(problem.start, problem.features, progress)
    for _ in range(_KERNEL_ROUNDS if has_scenes else 0):
        if not (refitted := refit_kernels(world, skeleton, problem, choice_model, recorded, progress)):
            break
        world, choice_model = refitted
        episodes = _derive_episodes(recorded, world)
        previous, problem = problem, ChoiceProblem(world, episodes, skeleton)
        choice_model = search(
            problem.transfer_rules(choice_model, previous.features), problem.features, progress
        )
    progress("fitting the timing")
    learner = _fit_other_components(world, episodes, skeleton, problem.labels)

    def build_fold_model(fold: int) -> Model:
        others = [x for x in learner.build_statements(fold) if not _is_choice(x, learner.observed.actions)]
        choices = problem.build_statements(choice_model, learner.observed.fold != fold)
        return Model(skeleton.merge_learned_statements([*others, *choices]))

    result = FitResult(build_fold_model(ALL_ROWS))
    if skeleton.intentions:
        # The factorized learner reads relations only as true or false, but it can add plans and noise.
        declared = Model([*world.statements, *skeleton.declared.values(), *skeleton.kept])
        factorized = fit_factorized_model(learner.episodes, declared, 0, progress)
        result = FitResult(result.model, _validate_folds(build_fold_model, learner))
        if factorized.is_better_than(result):
            result = factorized
    statements = list(result.model.statements)
    if skeleton.intentions and world.relations:
        statements = skeleton.merge_learned_statements(
            add_spatial_hints(statements, world, episodes, problem.labels.intention, search, progress)
        )
    # An added kernel that is still the default is redundant, and would make the tracker read every target.
    return result._replace(
        model=learner.assemble_model([strip_titles(x) for x in statements if x not in added], {})
    )


def _validate_folds(build_fold_model: Callable[[int], Model], learner: FactorizedLearner) -> Floats:
    """Return each action's log likelihood under the model fitted without its fold, or NaN outside the folds."""
    likelihood = np.full(len(learner.observed.t), np.nan)
    for fold in learner.folds:
        program = compile_model(build_fold_model(fold))
        batch, in_fold = encode_episodes(program, learner.episodes), learner.observed.fold == fold
        likelihood[in_fold] = batch.run_filter(program.tables).log_likelihood[batch.actions[in_fold]]
    return likelihood


def _list_default_kernels(
    world: Model, skeleton: ModelSkeleton, has_scenes: bool, given: Model | None
) -> list[s.Spatial]:
    """Return kernels for the undeclared relations: all of them with scenes, or else those that `given` reads."""
    possible = [x for x in DEFAULT_KERNELS if x != ZONE_RELATION or world.get_statements(s.Zone)]
    taken = {*skeleton.intentions, *(name for name in world.symbols if name not in world.relations)}
    taken |= {x.relation.name for x in world.get_statements(s.Spatial)}
    names = possible if has_scenes else list(given.relations if given else ())
    return [build_statement(s.Atom(name), DEFAULT_KERNELS[name]) for name in names if name not in taken]


def _derive_episodes(recorded: Sequence[Event | Scene], world: Model) -> list[Episode]:
    return drop_windows(read_episodes(derive_relations(recorded, world)))


def _fit_other_components(
    world: Model, episodes: Sequence[Episode], skeleton: ModelSkeleton, labels: LabelConstraints
) -> FactorizedLearner:
    """Fit timing, arguments, onsets and completions. Relations are needed only with intentions."""
    episodes = [
        delay_relations(x) if skeleton.intentions else Episode(x.stream, [*x.actions]) for x in episodes
    ]
    learner = FactorizedLearner(list(world.statements), episodes, skeleton.intentions, [])
    latents = LatentAssignments.from_labels(learner.observed, labels)
    learner.fit_parameters(latents, retune=True, intention_only=not skeleton.intentions)
    return learner


def _is_choice(x: s.Statement, actions: list[str]) -> bool:
    return isinstance(x, s.Rule) and x.effect in ("add", "multiply") and x.head.name in actions
