"""The compiled part of the need forecaster: contexts, counts, features and trees.

All compiled functions and the constants that they read are in this file, because Numba invalidates its
cache only when the file of the entry point changes. Nothing here checks array bounds or allocates.
"""

import math
from typing import Any

import numpy as np

from agent.mind.filter.primitives import kernel, live_entry_point

type Array = Any
type Record = Any

# Context indices. Each selects one row of counts. The first PERSONAL_CONTEXT_COUNT are also counted live.
PRIOR, TIME_OF_DAY, UNIGRAM, BIGRAM, TRIGRAM, LAST_TAKEN = range(6)
UNIGRAM_AND_HOUR, REMAINING_COUNT, LAST_TWO_TAKEN, ALL_ARGUMENTS = range(6, 10)
PERSONAL_CONTEXT_COUNT, CONTEXT_COUNT = 6, 10
BACKOFF_CONTEXTS = np.array([0, PRIOR, PRIOR, UNIGRAM, BIGRAM, PRIOR, UNIGRAM, PRIOR, LAST_TAKEN, UNIGRAM])
# A personal row is halved at this many observations. A fitted row weighs at most MAX_FITTED_COUNTS, and its
# weight falls to 0 as the personal row fills.
MAX_PERSONAL_COUNTS = np.array([250, 250, 64, 64, 64, 250, 1, 1, 1, 1])
MAX_FITTED_COUNTS = np.array([1e3, 1e3, 64, 64, 64, 500, 1e3, 1e3, 1e3, 1e3], np.float32)
PSEUDO_COUNT = np.float32(3)

# Votes are contexts that are pooled: one per recent action, and one per remaining or taken object.
HISTORY_LENGTH, MAX_OBJECT_VOTES = 8, 12
FIRST_ACTION_VOTE = CONTEXT_COUNT
FIRST_OBJECT_VOTE = FIRST_ACTION_VOTE + HISTORY_LENGTH
KEY_COUNT = FIRST_OBJECT_VOTE + MAX_OBJECT_VOTES
NO_KEY = 0

AGE_BUCKET_COUNT, ROLE_COUNT, HOUR_BUCKET_COUNT = 24, 64, 12
OBJECT_STATE_COUNT = AGE_BUCKET_COUNT * (HOUR_BUCKET_COUNT + ROLE_COUNT)
# Count channels. Only the fitted counts have EARLY (taken within the lead time) and SOON (the first hits).
HITS, TRIALS, EARLY, SOON = range(4)
FITTED_CHANNEL_COUNT = 4
MAX_PENDING, MAX_CANDIDATES = 128, 12
MIN_CANDIDATE_SCORE = 0.08
MAX_AGE = 1e9
DAY = 86400.0
MIN_SESSION_GAP = 4 * 3600.0  # a longer gap starts a new session, such as a day or a shift

TREE_DEPTH, TREE_BATCH_SIZE = 5, 4
LEAF_COUNT = 2**TREE_DEPTH
NEED_ENSEMBLE, WAITING_GAIN_ENSEMBLE, LATER_OFFER_ENSEMBLE, DELAY_ENSEMBLE = range(4)
ENSEMBLE_COUNT = 4

FEATURE_NAMES = (
    *(f"rate_{index}" for index in range(CONTEXT_COUNT)),
    *(f"trials_{index}" for index in range(CONTEXT_COUNT)),
    *("action_vote_mean", "action_vote_max", "action_vote_min", "object_vote_mean", "object_vote_max"),
    *("object_vote_min", "age_rate", "role_rate", "score", "rank", "score_share", "score_sum"),
    *("taken_age", "touched_age", "taken_count", "is_listed", "role"),
    *("idle_time", "hour", "remaining_count", "mean_gap", "last_duration", "session_age", "last_taken_age"),
    *("need_age", "untouched_count", "rank_time", "remaining_time"),
    *(f"{channel}_{source}" for channel in ("early", "soon") for source in ("bigram", "actions", "objects")),
    "probability",  # the output of NEED_ENSEMBLE, and an input of the others
)
FEATURE_COUNT = len(FEATURE_NAMES)
PROBABILITY_FEATURE = FEATURE_COUNT - 1
TIMING_FEATURE = FEATURE_NAMES.index("early_bigram")
SCORE_FEATURE = FEATURE_NAMES.index("score")

PARAMETERS = np.dtype(
    [
        ("lead_time", "<f8"),
        ("horizon", "<f8"),
        ("max_probability", "<f8"),
        ("uses_time_of_day", "<i8"),
        ("requires_listing", "<i8"),  # where facts list objects, only those are candidates
        ("is_single_use", "<i8"),  # an object is needed once per episode, unless it is touched again
        ("ensemble_starts", "<i8", ENSEMBLE_COUNT + 1),
    ]
)
TREE = np.dtype(  # a complete binary tree; node 1 is the root, and node i has children 2i and 2i + 1
    [("threshold", "<f4", LEAF_COUNT), ("value", "<f4", LEAF_COUNT), ("feature", "u1", LEAF_COUNT)]
)
CONTEXT = np.dtype(  # one stream's recent history; index 0 is the latest
    [
        ("anchor_time", "<f8"),  # the latest action's end, or the episode's first fact; -inf before both
        ("session_start", "<f8"),
        ("last_taken_at", "<f8"),
        ("action_times", "<f8", HISTORY_LENGTH),
        ("action_tokens", "<i8", HISTORY_LENGTH),
        ("taken_tokens", "<i8", 2),
        ("arguments_token", "<i8"),
        ("mean_gap", "<f8"),
        ("last_duration", "<f8"),
        ("pending_start", "<i8"),
        ("pending_count", "<i8"),
        ("row_count", "<i8"),
        ("update_count", "<i8"),
    ]
)
OBJECT = np.dtype(  # one stream's history of one kind
    [
        ("taken_at", "<f8"),
        ("needed_at", "<f8"),
        ("touched_at", "<f8"),
        ("taken_count", "<u2"),
        ("role", "u1"),  # the action and argument position, or the fluent, that last named it
        ("is_known", "u1"),
        ("is_listed", "u1"),
        ("is_consumed", "u1"),  # taken, and not named by another action since
        ("padding", "<u2"),
    ]
)
PENDING = np.dtype([("t", "<f8"), ("keys", "<i8", PERSONAL_CONTEXT_COUNT)])  # its outcome is not known yet
ROW = np.dtype([("key", "<i8"), ("updated_at", "<i8"), ("index", "<i4"), ("total", "<i4")])  # sorted by key

# Rows of the workspace `rates`, which has one column per kind.
TRIAL_ROWS = CONTEXT_COUNT
ACTION_VOTE_ROWS = 2 * CONTEXT_COUNT  # mean, maximum and minimum
OBJECT_VOTE_ROWS = ACTION_VOTE_ROWS + 3
SCORE_ROW = OBJECT_VOTE_ROWS + 3
DRIFT_ROW = SCORE_ROW + 1
RATE_ROW_COUNT = DRIFT_ROW + 1
# Columns of `results`, which has one row per candidate.
KIND, PROBABILITY, DELAY, USEFUL_LATER, WASTED_LATER = range(5)
RESULT_COLUMN_COUNT = 5


@kernel
def _mix_key(key: int, value: int) -> int:
    mixed = (key ^ value) * 0x2545F4914F6CDD1D + 0x1B873593
    return mixed ^ (mixed >> 29)


@kernel
def _get_age_bucket(age: float, horizon: float) -> int:
    """Return 0 for an infinite `age`, and else 1 plus its number of half octaves above `horizon` / 16."""
    if not age <= MAX_AGE:
        return 0
    return 1 + int(min(2.0 * math.log2(1.0 + 16.0 * max(age, 0.0) / horizon), AGE_BUCKET_COUNT - 2.0))


@kernel
def _get_hour(parameters: Record, t: float, utc_offset: float) -> float:
    return (t + utc_offset) % DAY / 3600.0 if parameters.uses_time_of_day else 0.0


@kernel
def _mark_eligible(parameters: Record, objects: Array, t: float, eligible: Array) -> int:
    """Set `eligible` for the kinds that can be needed after `t`. Return how many of them a fact lists."""
    requires_listing = False
    if parameters.requires_listing:
        for kind in range(len(objects)):
            requires_listing |= objects[kind].is_listed != 0
    remaining_count = 0
    for kind in range(len(objects)):
        entry = objects[kind]
        is_eligible = entry.is_known != 0 and t - entry.taken_at > 0.5 * parameters.horizon
        if (requires_listing and not entry.is_listed) or (parameters.is_single_use and entry.is_consumed):
            is_eligible = False
        eligible[kind] = is_eligible
        if is_eligible and entry.is_listed:
            remaining_count += 1
    return remaining_count


@kernel
def _compute_personal_keys(
    parameters: Record, delays: Array, context: Record, t: float, hour: float, keys: Array
) -> int:
    """Set the first PERSONAL_CONTEXT_COUNT `keys` for time `t`. Return the bucket of the time since the last action."""
    step = 0
    while step + 1 < len(delays) and context.anchor_time + delays[step + 1] <= t:
        step += 1
    gap_bucket = step if step < 8 else 6 + step // 4
    keys[PRIOR] = _mix_key(1, min(gap_bucket, 8))
    keys[TIME_OF_DAY] = _mix_key(2, int(hour * 3.0)) if parameters.uses_time_of_day else NO_KEY
    keys[UNIGRAM] = _mix_key(_mix_key(3, context.action_tokens[0]), gap_bucket)
    keys[BIGRAM] = _mix_key(keys[UNIGRAM], context.action_tokens[1])
    keys[TRIGRAM] = _mix_key(keys[BIGRAM], context.action_tokens[2])
    taken_age = _get_age_bucket(t - context.last_taken_at, parameters.horizon)
    keys[LAST_TAKEN] = _mix_key(_mix_key(4, context.taken_tokens[0]), taken_age)
    return gap_bucket


@kernel
def _compute_keys(
    parameters: Record,
    delays: Array,
    context: Record,
    objects: Array,
    t: float,
    hour: float,
    keys: Array,
    eligible: Array,
) -> int:
    """Set all `keys` and `eligible` for time `t`. Return the number of eligible kinds that a fact lists."""
    remaining_count = _mark_eligible(parameters, objects, t, eligible)
    for index in range(KEY_COUNT):
        keys[index] = NO_KEY
    gap_bucket = _compute_personal_keys(parameters, delays, context, t, hour, keys)
    if parameters.uses_time_of_day:
        keys[UNIGRAM_AND_HOUR] = _mix_key(_mix_key(keys[UNIGRAM], 5), int(hour / 2.0))
    if remaining_count:
        keys[REMAINING_COUNT] = _mix_key(_mix_key(6, remaining_count), min(gap_bucket, 1))
    keys[LAST_TWO_TAKEN] = _mix_key(keys[LAST_TAKEN], context.taken_tokens[1])
    keys[ALL_ARGUMENTS] = _mix_key(_mix_key(7, context.arguments_token), gap_bucket)
    for lag in range(HISTORY_LENGTH):
        age = _get_age_bucket(t - context.action_times[lag], parameters.horizon)
        if age:
            keys[FIRST_ACTION_VOTE + lag] = _mix_key(_mix_key(8, context.action_tokens[lag]), age)
    index = FIRST_OBJECT_VOTE
    for kind in range(len(objects)):
        if index == KEY_COUNT:
            break
        if remaining_count:
            if eligible[kind] and objects[kind].is_listed:
                keys[index] = _mix_key(_mix_key(9, kind), min(gap_bucket, 1))
                index += 1
        elif t - objects[kind].touched_at < 2.0 * parameters.horizon:
            age = _get_age_bucket(t - objects[kind].touched_at, parameters.horizon)
            keys[index] = _mix_key(_mix_key(10, kind), age // 2)
            index += 1
    return remaining_count


@kernel
def _get_age_state(parameters: Record, entry: Record, t: float, hour: float) -> int:
    hour_bucket = min(int(hour / 2.0), HOUR_BUCKET_COUNT - 1)
    return hour_bucket * AGE_BUCKET_COUNT + _get_age_bucket(t - entry.taken_at, parameters.horizon)


@kernel
def _get_role_state(parameters: Record, entry: Record, t: float) -> int:
    role = HOUR_BUCKET_COUNT + entry.role % ROLE_COUNT
    return int(role * AGE_BUCKET_COUNT + _get_age_bucket(t - entry.touched_at, parameters.horizon))


@kernel
def _search_keys(keys: Array, length: int, key: int) -> int:
    """Return the first index below `length` at which the sorted `keys` are at least `key`, or `length`."""
    low = 0
    while length > 0:
        half = length >> 1
        low += (length - half) * (keys[low + half] < key)
        length = half
    return low


@kernel
def _find_fitted_row(fitted_keys: Array, key: int) -> int:
    """Return the row of `key` in the fitted counts. Row 0 holds zeros, and stands for an unknown key."""
    if key == NO_KEY:
        return 0
    index = _search_keys(fitted_keys, len(fitted_keys), key)
    return index + 1 if index < len(fitted_keys) and fitted_keys[index] == key else 0


@kernel
def _search_rows(rows: Array, length: int, key: int) -> int:
    """Like `_search_keys`, for the personal `rows`."""
    low = 0
    while length > 0:
        half = length >> 1
        low += (length - half) * (rows[low + half].key < key)
        length = half
    return low


@kernel
def _find_personal_row(context: Record, rows: Array, key: int) -> int:
    """Return the row of `key` in the personal counts. Row 0 holds zeros, and stands for an unknown key."""
    index = _search_rows(rows, context.row_count, key)
    return int(rows[index].index) if index < context.row_count and rows[index].key == key else 0


@kernel
def _count_outcome(
    context: Record, rows: Array, counts: Array, key: int, max_total: int, needed: Array, eligible: Array
) -> None:
    """Add one observation to the personal row of `key`. `rows` must have a free entry."""
    position = _search_rows(rows, context.row_count, key)
    if position == context.row_count or rows[position].key != key:
        for index in range(context.row_count, position, -1):
            rows[index] = rows[index - 1]
        context.row_count += 1
        rows[position].key = key
        rows[position].index = context.row_count
        rows[position].total = 0
    row = rows[position]
    hits, trials = counts[row.index, HITS], counts[row.index, TRIALS]
    if row.total >= max_total:
        row.total //= 2
        for kind in range(len(hits)):
            hits[kind] >>= 1
            trials[kind] >>= 1
    row.total += 1
    row.updated_at = context.update_count
    for kind in range(len(hits)):
        hits[kind] += needed[kind]
        trials[kind] += eligible[kind]


@kernel
def _resolve_pending_decisions(
    parameters: Record,
    context: Record,
    objects: Array,
    pending: Array,
    pending_eligible: Array,
    rows: Array,
    counts: Array,
    needed: Array,
    before: float,
) -> bool:
    """Count the pending decisions whose horizon ends before `before`. Return False if `rows` is full."""
    while context.pending_count and pending[context.pending_start].t + parameters.horizon < before:
        if context.row_count + PERSONAL_CONTEXT_COUNT > len(rows):
            return False
        decision, eligible = pending[context.pending_start], pending_eligible[context.pending_start]
        earliest, latest = decision.t + parameters.lead_time, decision.t + parameters.horizon
        for kind in range(len(objects)):
            needed_at = objects[kind].needed_at
            needed[kind] = eligible[kind] & (earliest <= needed_at) & (needed_at <= latest)
        context.update_count += 1
        for index in range(PERSONAL_CONTEXT_COUNT):
            key = decision.keys[index]
            if key != NO_KEY:
                _count_outcome(context, rows, counts, key, MAX_PERSONAL_COUNTS[index], needed, eligible)
        context.pending_start = (context.pending_start + 1) % MAX_PENDING
        context.pending_count -= 1
    return True


@live_entry_point
def learn_interval(
    parameter_array: Array,
    delays: Array,
    needed: Array,
    context_array: Array,
    objects: Array,
    pending: Array,
    pending_eligible: Array,
    rows: Array,
    counts: Array,
    first_step: int,
    until: float,
    known_until: float,
    utc_offset: float,
) -> int:
    """Queue the decisions from the latest action to `until`, and count those resolved by `known_until`.

    Return -1 when done. If `rows` is full, return the `first_step` with which to resume.
    """
    parameters, context = parameter_array[0], context_array[0]
    step = first_step
    while True:
        t = context.anchor_time + delays[step] if step < len(delays) else math.inf
        is_done = not (math.isfinite(t) and t <= until)
        before = known_until if is_done else min(t, known_until)
        if not _resolve_pending_decisions(
            parameters, context, objects, pending, pending_eligible, rows, counts, needed, before
        ):
            return step
        if is_done:
            return -1
        if context.pending_count < MAX_PENDING:
            index = (context.pending_start + context.pending_count) % MAX_PENDING
            context.pending_count += 1
            pending[index].t = t
            hour = _get_hour(parameters, t, utc_offset)
            _compute_personal_keys(parameters, delays, context, t, hour, pending[index].keys)
            _mark_eligible(parameters, objects, t, pending_eligible[index])
        step += 1


@live_entry_point
def record_action(
    parameter_array: Array,
    context_array: Array,
    objects: Array,
    encoded: Array,
    start: float,
    end: float,
) -> None:
    """Add an action to the history.

    `encoded` holds its token, its token with all arguments, whether it takes its first argument, and then
    the kind index and the role of each argument. The kind index of an untracked argument is negative.
    """
    context = context_array[0]
    if start - context.anchor_time > max(MIN_SESSION_GAP, parameter_array[0].horizon):
        context.session_start = start
        for kind in range(len(objects)):
            objects[kind].taken_count = 0
    elif context.action_tokens[0]:
        gap = min(end - context.anchor_time, parameter_array[0].horizon)
        context.mean_gap += (gap - context.mean_gap) * (0.3 if context.action_tokens[1] else 1.0)
    context.anchor_time = end
    context.last_duration = end - start
    for lag in range(HISTORY_LENGTH - 1, 0, -1):
        context.action_tokens[lag] = context.action_tokens[lag - 1]
        context.action_times[lag] = context.action_times[lag - 1]
    context.action_tokens[0] = encoded[0]
    context.action_times[0] = end
    context.arguments_token = encoded[1]
    if encoded[2]:
        context.taken_tokens[1] = context.taken_tokens[0]
        context.taken_tokens[0] = encoded[0]
        context.last_taken_at = end
    for index in range(len(encoded) - 2, 2, -2):
        if encoded[index] < 0:
            continue
        entry = objects[encoded[index]]
        entry.touched_at = end
        entry.role = encoded[index + 1]
        if index > 3:
            continue
        entry.is_consumed = encoded[2]
        if encoded[2]:
            if start - entry.taken_at > parameter_array[0].horizon:
                entry.needed_at = start
            entry.taken_at = max(entry.taken_at, start)
            entry.taken_count = min(entry.taken_count + 1, 1000)


@kernel
def _pool_votes(fitted_counts: Array, fitted_rows: Array, decay: float, rates: Array, first_row: int) -> None:
    """Set three rows of `rates` to the mean, maximum and minimum rate in `fitted_rows`.

    Each row weighs `decay` times as much as the previous one.
    """
    prior, mean, maximum, minimum = rates[PRIOR], rates[first_row], rates[first_row + 1], rates[first_row + 2]
    for kind in range(len(prior)):
        mean[kind], maximum[kind], minimum[kind] = prior[kind], 0.0, 1.0
    weight, total_weight = 1.0, 0.0
    for row in fitted_rows:
        if row:
            total_weight += weight
            share = np.float32(weight / total_weight)
            hits, trials = fitted_counts[row, HITS], fitted_counts[row, TRIALS]
            for kind in range(len(prior)):
                smoothed_hits = np.float32(hits[kind]) + PSEUDO_COUNT * prior[kind]
                rate = smoothed_hits / (np.float32(trials[kind]) + PSEUDO_COUNT)
                mean[kind] += share * (rate - mean[kind])
                maximum[kind] = max(maximum[kind], rate)
                minimum[kind] = min(minimum[kind], rate)
        weight *= decay


@kernel
def _compute_rates(
    fitted_rows: Array,
    fitted_counts: Array,
    context: Record,
    rows: Array,
    counts: Array,
    keys: Array,
    rates: Array,
) -> None:
    """Fill `rates` with each kind's smoothed need rate and trial count in each context, and the votes."""
    for kind in range(rates.shape[1]):
        rates[SCORE_ROW, kind] = 0.02  # the back-off of the prior
    for index in range(CONTEXT_COUNT):
        fitted_row = fitted_rows[index]
        personal_row = _find_personal_row(context, rows, keys[index]) if index < PERSONAL_CONTEXT_COUNT else 0
        fitted_hits, fitted_trials = fitted_counts[fitted_row, HITS], fitted_counts[fitted_row, TRIALS]
        personal_hits, personal_trials = counts[personal_row, HITS], counts[personal_row, TRIALS]
        backoff = rates[BACKOFF_CONTEXTS[index] if index else SCORE_ROW]
        rate, support, limit = rates[index], rates[TRIAL_ROWS + index], MAX_FITTED_COUNTS[index]
        decay_rate = np.float32(1 / MAX_PERSONAL_COUNTS[index])
        for kind in range(len(rate)):
            trials, own_trials = np.float32(fitted_trials[kind]), np.float32(personal_trials[kind])
            retention = np.float32(1) - own_trials * decay_rate
            weight = retention * retention * limit / max(trials, limit)
            hits = weight * np.float32(fitted_hits[kind]) + np.float32(personal_hits[kind])
            rate[kind] = (hits + PSEUDO_COUNT * backoff[kind]) / (weight * trials + own_trials + PSEUDO_COUNT)
            support[kind] = trials + own_trials
    _pool_votes(
        fitted_counts, fitted_rows[FIRST_ACTION_VOTE:FIRST_OBJECT_VOTE], 0.75, rates, ACTION_VOTE_ROWS
    )
    _pool_votes(fitted_counts, fitted_rows[FIRST_OBJECT_VOTE:], 1.0, rates, OBJECT_VOTE_ROWS)


@kernel
def _apply_personal_drift(fitted_counts: Array, fitted_rows: Array, rates: Array) -> None:
    """Shift the rates that have no personal counts by the change that those made to the UNIGRAM rate."""
    hits, trials = fitted_counts[fitted_rows[UNIGRAM], HITS], fitted_counts[fitted_rows[UNIGRAM], TRIALS]
    drift, prior, unigram = rates[DRIFT_ROW], rates[PRIOR], rates[UNIGRAM]
    for kind in range(len(drift)):
        smoothed_hits = np.float32(hits[kind]) + PSEUDO_COUNT * prior[kind]
        drift[kind] = unigram[kind] - smoothed_hits / (np.float32(trials[kind]) + PSEUDO_COUNT)
    for index in range(PERSONAL_CONTEXT_COUNT, CONTEXT_COUNT):
        rate, support = rates[index], rates[TRIAL_ROWS + index]
        for kind in range(len(drift)):  # the rest of the rate is the back-off, which has the change already
            rate[kind] += drift[kind] * support[kind] / (support[kind] + PSEUDO_COUNT)
    for index in range(ACTION_VOTE_ROWS, SCORE_ROW):
        rate = rates[index]
        for kind in range(len(drift)):
            rate[kind] += drift[kind]


@kernel
def _select_candidates(rates: Array, eligible: Array, results: Array) -> tuple[int, float]:
    """Write the best-scoring kinds to `results`, in order. Return their number and the sum of all scores."""
    scores = rates[SCORE_ROW]
    for kind in range(len(scores)):
        recent = rates[TRIGRAM, kind] + rates[UNIGRAM_AND_HOUR, kind] + rates[ACTION_VOTE_ROWS, kind]
        general = rates[TIME_OF_DAY, kind] + rates[LAST_TWO_TAKEN, kind] + rates[OBJECT_VOTE_ROWS, kind]
        scores[kind] = (recent + general) * np.float32(eligible[kind]) / np.float32(6)
    count, score_sum = 0, 0.0
    for kind in range(len(scores)):
        score = scores[kind]
        score_sum += score
        if score < MIN_CANDIDATE_SCORE:
            continue
        position = count
        while position and scores[int(results[position - 1, KIND])] < score:
            results[position, KIND] = results[position - 1, KIND]
            position -= 1
        results[position, KIND] = kind  # `results` has one spare row
        count = min(count + 1, MAX_CANDIDATES)
    return count, score_sum


@kernel
def _get_object_rate(object_counts: Array, state: int, kind: int, prior: float) -> float:
    hits, trials = object_counts[state, HITS, kind], object_counts[state, TRIALS, kind]
    return float((hits + PSEUDO_COUNT * prior) / (trials + PSEUDO_COUNT))


@kernel
def _smooth_rate(fitted_counts: Array, fitted_rows: Array, channel: int, kind: int, backoff: float) -> float:
    """Return the rate of `channel` in the sum of `fitted_rows`, shrunk toward `backoff`."""
    hits, trials = 0, 0
    for row in fitted_rows:
        hits += fitted_counts[row, channel, kind]
        trials += fitted_counts[row, TRIALS, kind]
    return float((hits + PSEUDO_COUNT * backoff) / (trials + PSEUDO_COUNT))


@kernel
def _write_timing_features(fitted_counts: Array, fitted_rows: Array, kind: int, features: Array) -> None:
    """Set the rates at which `kind` is taken too early for an offer, and only just late enough."""
    action_rows, object_rows = (
        fitted_rows[FIRST_ACTION_VOTE:FIRST_OBJECT_VOTE],
        fitted_rows[FIRST_OBJECT_VOTE:],
    )
    for channel in (EARLY, SOON):
        rate = 0.0
        for index in (PRIOR, UNIGRAM, BIGRAM):
            rate = _smooth_rate(fitted_counts, fitted_rows[index : index + 1], channel, kind, rate)
        first = TIMING_FEATURE + 3 * (channel - EARLY)
        features[first] = rate
        features[first + 1] = _smooth_rate(fitted_counts, action_rows, channel, kind, rate)
        features[first + 2] = _smooth_rate(fitted_counts, object_rows, channel, kind, rate)


@kernel
def _sum_trees(trees: Array, start: int, stop: int, features: Array) -> float:
    """Sum the leaves of a multiple of four trees. Four are descended at once, to overlap their loads."""
    total = np.float32(0)
    for index in range(start, stop, TREE_BATCH_SIZE):
        first, second, third, fourth = trees[index], trees[index + 1], trees[index + 2], trees[index + 3]
        a = b = c = d = 1
        for _ in range(TREE_DEPTH):
            a = 2 * a + (features[first.feature[a]] > first.threshold[a])
            b = 2 * b + (features[second.feature[b]] > second.threshold[b])
            c = 2 * c + (features[third.feature[c]] > third.threshold[c])
            d = 2 * d + (features[fourth.feature[d]] > fourth.threshold[d])
        total += first.value[a - LEAF_COUNT] + second.value[b - LEAF_COUNT]
        total += third.value[c - LEAF_COUNT] + fourth.value[d - LEAF_COUNT]
    return float(total)


@kernel
def _evaluate_ensemble(parameters: Record, trees: Array, ensemble: int, features: Array) -> float:
    starts = parameters.ensemble_starts
    return _sum_trees(trees, starts[ensemble], starts[ensemble + 1], features)


@kernel
def _evaluate_candidate(
    parameters: Record,
    trees: Array,
    waste_cost: float,
    min_probability: float,
    features: Array,
    result: Array,
) -> None:
    logit = _evaluate_ensemble(parameters, trees, NEED_ENSEMBLE, features)
    probability = min(1.0 / (1.0 + math.exp(-logit)), parameters.max_probability)
    features[PROBABILITY_FEATURE] = result[PROBABILITY] = probability
    result[DELAY] = result[USEFUL_LATER] = result[WASTED_LATER] = 0.0
    if probability < min_probability:
        return
    delay = _evaluate_ensemble(parameters, trees, DELAY_ENSEMBLE, features) * parameters.horizon
    result[DELAY] = min(max(delay, parameters.lead_time), parameters.horizon)
    if probability > waste_cost * (1.0 - probability):
        # The trees give useful - wasted, relative to offering now, and useful + wasted.
        utility = (
            2.0 * probability - 1.0 + _evaluate_ensemble(parameters, trees, WAITING_GAIN_ENSEMBLE, features)
        )
        offer_probability = min(_evaluate_ensemble(parameters, trees, LATER_OFFER_ENSEMBLE, features), 1.0)
        result[WASTED_LATER] = max(0.5 * (offer_probability - utility), 0.0)
        result[USEFUL_LATER] = utility + result[WASTED_LATER]


@live_entry_point
def forecast_needs(
    parameter_array: Array,
    delays: Array,
    fitted_keys: Array,
    fitted_counts: Array,
    object_counts: Array,
    trees: Array,
    key_workspace: Array,
    eligible: Array,
    rates: Array,
    features: Array,
    results: Array,
    context_array: Array,
    objects: Array,
    rows: Array,
    counts: Array,
    t: float,
    utc_offset: float,
    waste_cost: float,
    min_probability: float,
) -> int:
    """Fill one row of `features` and of `results` for each candidate at `t`. Return the candidate count."""
    parameters, context = parameter_array[0], context_array[0]
    hour = _get_hour(parameters, t, utc_offset)
    keys, fitted_rows = key_workspace[0], key_workspace[1]
    remaining_count = _compute_keys(parameters, delays, context, objects, t, hour, keys, eligible)
    for index in range(KEY_COUNT):
        fitted_rows[index] = _find_fitted_row(fitted_keys, keys[index])
    untouched_count = 0
    for kind in range(len(objects)):
        if objects[kind].is_listed and objects[kind].touched_at <= context.session_start:
            untouched_count += 1
    _compute_rates(fitted_rows, fitted_counts, context, rows, counts, keys, rates)
    _apply_personal_drift(fitted_counts, fitted_rows, rates)
    count, score_sum = _select_candidates(rates, eligible, results)
    for rank in range(count):
        kind = int(results[rank, KIND])
        entry, row, prior, score = objects[kind], features[rank], rates[PRIOR, kind], rates[SCORE_ROW, kind]
        for index in range(SCORE_ROW):
            row[index] = rates[index, kind]
        drift = rates[DRIFT_ROW, kind]
        values = (
            _get_object_rate(object_counts, _get_age_state(parameters, entry, t, hour), kind, prior) + drift,
            _get_object_rate(object_counts, _get_role_state(parameters, entry, t), kind, prior) + drift,
            np.float64(score),
            float(rank),
            score / score_sum,
            score_sum,
            min(t - entry.taken_at, MAX_AGE),
            min(t - entry.touched_at, MAX_AGE),
            np.float64(entry.taken_count),
            np.float64(entry.is_listed),
            np.float64(entry.role),
            t - context.anchor_time,
            hour,
            float(remaining_count),
            context.mean_gap,
            context.last_duration,
            t - context.session_start,
            min(t - context.last_taken_at, MAX_AGE),
            min(t - entry.needed_at, MAX_AGE),
            float(untouched_count),
            (rank + 1) * context.mean_gap,
            untouched_count * context.mean_gap,
        )
        for index in range(len(values)):
            row[SCORE_ROW + index] = values[index]
        _write_timing_features(fitted_counts, fitted_rows, kind, row)
        _evaluate_candidate(parameters, trees, waste_cost, min_probability, row, results[rank])
    return count


@live_entry_point
def describe_decision(
    parameter_array: Array,
    delays: Array,
    context_array: Array,
    objects: Array,
    t: float,
    utc_offset: float,
    keys: Array,
    eligible: Array,
    object_states: Array,
) -> None:
    """Set the `keys`, `eligible` and both rows of `object_states` by which a decision at `t` is counted."""
    parameters = parameter_array[0]
    hour = _get_hour(parameters, t, utc_offset)
    _compute_keys(parameters, delays, context_array[0], objects, t, hour, keys, eligible)
    for kind in range(len(objects)):
        object_states[0, kind] = _get_age_state(parameters, objects[kind], t, hour)
        object_states[1, kind] = _get_role_state(parameters, objects[kind], t)
