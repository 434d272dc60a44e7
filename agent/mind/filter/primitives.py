"""The parts of the kernel that other packages use, mainly to build the learners' own kernels.

The imports are lazy, so that reading a constant or checking the cache does not load Numba.
"""

lazy from agent.mind.kernel.batch import run_batch
lazy from agent.mind.kernel.cache import is_cached
lazy from agent.mind.kernel.jit import (
    Array,
    entry_point,
    kernel,
    live_entry_point,
    reduction_kernel,
    specialize_entry_point,
)
lazy from agent.mind.kernel.layout import (
    ACTION,
    COMMIT,
    DETAIL,
    FLUENT_ROWS,
    IN_ALTERNATIVES,
    IN_CHANGES,
    IN_ITEMS,
    IN_LABEL,
    IN_ONSET,
    IN_T,
    MAX_FACTS,
    MAX_SURPRISE,
    MENTAL_EVENT,
    NO_INTENTION,
    NO_TRANSITION,
    ONSET,
    ONSET_AT_ACTION,
    UNLABELLED,
    SampledTransition,
)
lazy from agent.mind.kernel.match.arguments import NEW_OBJECTS, get_object_id, update_argument_prior
lazy from agent.mind.kernel.match.conditions import index_facts, link_facts, match_group
lazy from agent.mind.kernel.match.excitation import (
    ON_AVERAGE,
    apply_jumps_to_rows,
    decay_rows,
    find_end_row,
    plan_jumps,
    set_decay_factors,
)
lazy from agent.mind.kernel.match.merging import MAX_COUNT
lazy from agent.mind.kernel.match.patterns import resolve_pattern
lazy from agent.mind.kernel.match.prefilter import evaluate_tests
lazy from agent.mind.kernel.match.timing import evaluate_soft_relation
lazy from agent.mind.kernel.sampler import END_OF_STREAM, FIRST_NEW_SERIAL, sample_next_event
lazy from agent.mind.kernel.states import allocate_stamp
lazy from agent.mind.kernel.transfer import initialize_stream
lazy from agent.mind.kernel.update.events import advance_to_event, apply_event_to_facts
lazy from agent.mind.kernel.vectors import fill_vector
lazy from agent.mind.kernel.workspace import Workspace
