"""The largest model that compiles. Tables are laid out at these sizes; memory that is not used costs nothing."""

FILE_BYTES = 8_000_000
ACTIONS = 500
MINDS = 100  # mental events and intentions together
FLUENTS = 250
KINDS = 4096
TYPES = 64
RULES = 60_000
VARIABLES = 6  # in one rule
CONDITIONS = 8  # in one rule
TERMS = 6  # events in one counted rule
COUNTED = 500
ROWS = 8192  # partial matches of all counted rules
LATENT_ROWS = 400  # those of them that depend on mental events
PLAN_NODES = 4000
PLAN_EDGES = 40_000
FOCUS = 3
HYPOTHESES = 2048
CELLS = 150
TEMPO_EDGES = 64
TIMES_OF_DAY = 48
HISTORY = 64  # actions that `last` and `earlier` can see
WEIGHT = 1e9
SHORTEST, LONGEST = 1e-3, 1e9  # seconds
