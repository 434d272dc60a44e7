"""The state of the world: a probabilistic event calculus, run as a filter.

`state.World` is the entry point. `axioms` turns an action into `steps`, or a `fast_path` update; `proofs` solves
conditions against the `store`; and `joint` keeps coupled fluents exact. `timeline` and `samples` answer `queries`
about a recording.
"""
