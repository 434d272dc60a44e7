"""The distribution of an action's arguments. Each is drawn from recent objects, known kinds and new objects.

The candidates are a new object (0), the model's kinds, and then the instances that the stream has observed.
"""

from agent.mind.kernel.jit import kernel
from agent.mind.kernel.layout import FLUENT_ROWS, MAX_FACTS, MAX_INSTANCES, MAX_PRODUCT
from agent.mind.kernel.match.conditions import assume_state, match_group, retract_state
from agent.mind.kernel.match.patterns import CONFLICT, resolve_pattern, unify_objects
from agent.mind.kernel.vectors import copy_vector, fill_vector, sum_vector
from agent.mind.kernel.workspace import ArgumentWorkspace, Workspace
from rules.compiler.records import FloatVector, IntVector
from rules.compiler.tables import EVERY_STATE, FIRST_INTENTION, NONE, SHARED, ModelTables
from rules.events import MAX_ARGS
from rules.limits import ACTIONS, HISTORY, KINDS

# Prior weights, relative to a kind that is declared for the argument's type.
NEW_OBJECTS = 10.0
_OTHER_TYPE = 0.05
_INSTANCE = 0.25

_RECENT_FRACTION = 0.3
_RECENT_DECAY = 0.8
_RECENT_ACTIONS = 16

_ALL_STATES, _ONE_STATE = range(2)


@kernel
def get_candidate(model: ModelTables, arguments: ArgumentWorkspace, object_id: int) -> int:
    """An instance that the stream has not observed maps to its kind."""
    if object_id >= KINDS:
        index = arguments.instance_index[object_id // KINDS]
        if index < arguments.n_instances and arguments.instances[index] == object_id:
            return model.n_kinds + index
    return object_id % KINDS


@kernel
def get_object_id(model: ModelTables, arguments: ArgumentWorkspace, candidate: int) -> int:
    return candidate if candidate < model.n_kinds else arguments.instances[candidate - model.n_kinds]


@kernel
def _register_instances(model: ModelTables, arguments: ArgumentWorkspace, args: IntVector) -> None:
    for i in range(MAX_ARGS):
        is_new = args[i] >= KINDS and get_candidate(model, arguments, args[i]) < model.n_kinds
        if is_new and arguments.n_instances < MAX_INSTANCES:
            arguments.instance_index[args[i] // KINDS] = arguments.n_instances
            arguments.instances[arguments.n_instances] = args[i]
            arguments.n_instances += 1


@kernel
def update_argument_prior(model: ModelTables, workspace: Workspace, argument_type: int) -> None:
    """Compute each candidate's weight before preferences, once for each epoch."""
    clock, arguments, facts = workspace.clock, workspace.arguments, workspace.match.facts
    prior, epoch = arguments.prior[argument_type], workspace.rates.epoch
    if arguments.prior_epoch[argument_type] == epoch:
        return
    arguments.prior_epoch[argument_type] = epoch
    if arguments.instances_epoch != epoch:
        arguments.instances_epoch, arguments.n_instances = epoch, 0
        for row in range(min(clock.n_history_facts, HISTORY)):
            _register_instances(model, arguments, facts[row].args)
        for row in range(FLUENT_ROWS, FLUENT_ROWS + clock.n_fluents):
            _register_instances(model, arguments, facts[row].args)
    known = model.n_known[argument_type]
    total = (
        NEW_OBJECTS + known + _OTHER_TYPE * (model.n_kinds - 1 - known) + _INSTANCE * arguments.n_instances
    )
    unit = (1 - _RECENT_FRACTION) / total
    prior[0] = unit * NEW_OBJECTS
    for kind in range(1, model.n_kinds):
        prior[kind] = unit if model.known[argument_type, kind] else unit * _OTHER_TYPE
    fill_vector(prior[model.n_kinds :], unit * _INSTANCE, arguments.n_instances)
    weight = _RECENT_FRACTION * (1 - _RECENT_DECAY)
    for n in range(clock.n_history_facts - 1, max(clock.n_history_facts - _RECENT_ACTIONS, 0) - 1, -1):
        fact = facts[n % HISTORY]
        for i in range(model.arity[fact.predicate]):
            if fact.args[i] != 0 and model.types[fact.predicate, i] == argument_type:
                prior[get_candidate(model, arguments, fact.args[i])] += weight * fact.p
                weight *= _RECENT_DECAY


@kernel
def scale_candidates(
    model: ModelTables, arguments: ArgumentWorkspace, weights: FloatVector, object_id: int, factor: float
) -> float:
    """Multiply the weight of `object_id`, including a kind's instances. Return the previous total."""
    candidate = get_candidate(model, arguments, object_id)
    if object_id >= KINDS and candidate < model.n_kinds:
        return weights[candidate] / (NEW_OBJECTS if candidate == 0 else 1.0)
    previous = weights[candidate]
    weights[candidate] = min(previous * factor, MAX_PRODUCT)
    if object_id < KINDS:
        for i in range(arguments.n_instances):
            if arguments.instances[i] % KINDS == object_id:
                previous += weights[model.n_kinds + i]
                weights[model.n_kinds + i] = min(weights[model.n_kinds + i] * factor, MAX_PRODUCT)
    return previous


@kernel
def _initialize_level(model: ModelTables, workspace: Workspace, action: int, level: int) -> None:
    arguments = workspace.arguments
    arguments.level = level
    for i in range(model.arity[action]):
        update_argument_prior(model, workspace, model.types[action, i])
        prior, common = arguments.prior[model.types[action, i]], arguments.levels[_ALL_STATES].weights[i]
        n = model.n_kinds + arguments.n_instances
        copy_vector(arguments.levels[level].weights[i], prior if level == _ALL_STATES else common, n)


@kernel
def _apply_preferences(model: ModelTables, workspace: Workspace, action: int, owner: int, step: int) -> None:
    arguments, group = workspace.arguments, (1 + action) * (FIRST_INTENTION + model.n_intentions) + owner
    for match_index in range(match_group(model, workspace, group, step)):
        if owner != SHARED and arguments.level == _ALL_STATES:
            _initialize_level(model, workspace, action, _ONE_STATE)
        match, weights = workspace.match.matches[match_index], arguments.levels[arguments.level].weights
        for rule_index in range(match.first_rule, match.end_rule):
            rule, fired = model.rules[rule_index], arguments.preferences[arguments.n_preferences]
            fired.factor = 1 + match.truth * (model.weight[rule_index] - 1)
            fired.constrained = resolve_pattern(rule.args, match.bound, fired.args)
            for i in range(model.arity[action]):
                if fired.args[i] != 0:
                    scale_candidates(model, arguments, weights[i], fired.args[i], fired.factor)
            if owner != SHARED and fired.factor > 1 and arguments.n_preferences + 1 < MAX_FACTS:
                fired.head, fired.latent_type, fired.statement = (
                    action,
                    owner - FIRST_INTENTION,
                    rule.statement,
                )
                arguments.n_preferences += 1


@kernel
def _update_totals(model: ModelTables, arguments: ArgumentWorkspace, action: int) -> None:
    level = arguments.levels[arguments.level]
    for i in range(model.arity[action]):
        level.totals[i] = sum_vector(level.weights[i], model.n_kinds + arguments.n_instances) + 1e-300


@kernel
def compute_argument_weights(model: ModelTables, workspace: Workspace, action: int, state_id: int) -> None:
    """Make `levels[level]` the weights of the action's arguments in `state_id`, or in all states for NONE."""
    arguments = workspace.arguments
    arguments.level, arguments.n_preferences = _ALL_STATES, 0
    if model.arity[action] == 0:
        return
    key = workspace.rates.epoch * ACTIONS + action  # not `n_actions`, since the workspace outlives a model
    if arguments.cache_key != key:
        arguments.cache_key = key
        _initialize_level(model, workspace, action, _ALL_STATES)
        _apply_preferences(model, workspace, action, SHARED, NONE)
        _update_totals(model, arguments, action)
    n_owners = FIRST_INTENTION + model.n_intentions
    group = (1 + action) * n_owners
    if state_id == NONE or model.first_body[group + EVERY_STATE] == model.first_body[group + n_owners]:
        return
    state = workspace.states.items[state_id]
    assume_state(model, workspace, state)
    _apply_preferences(model, workspace, action, EVERY_STATE, NONE)
    for i in range(state.n):
        slot = state.slots[i]
        _apply_preferences(model, workspace, action, FIRST_INTENTION + slot.intention, slot.step)
    retract_state(model, workspace, state)
    if arguments.level == _ONE_STATE:
        _update_totals(model, arguments, action)


@kernel
def compute_pattern_probability(
    model: ModelTables, arguments: ArgumentWorkspace, pattern: IntVector
) -> float:
    """Return the probability that arguments drawn with the current weights match a resolved `pattern`."""
    level, p = arguments.levels[arguments.level], 1.0
    for i in range(MAX_ARGS):
        if pattern[i] != 0:
            p *= scale_candidates(model, arguments, level.weights[i], pattern[i], 1.0) / level.totals[i]
    return p


@kernel
def compute_args_probability(
    model: ModelTables, arguments: ArgumentWorkspace, args: IntVector, pattern: IntVector
) -> float:
    """Return the probability of the observed `args`, given that they match a resolved `pattern`."""
    level, p = arguments.levels[arguments.level], 1.0
    for i in range(MAX_ARGS):
        if args[i] == 0 or args[i] == pattern[i] >= KINDS:
            continue
        if unify_objects(pattern[i], args[i]) == CONFLICT:
            return 0.0
        weights, candidate = level.weights[i], get_candidate(model, arguments, args[i])
        weight = weights[candidate] / (NEW_OBJECTS if candidate == 0 else 1.0)
        total = (
            scale_candidates(model, arguments, weights, pattern[i], 1.0) if pattern[i] else level.totals[i]
        )
        p *= 1.0 if weight >= total else weight / total
    return p
