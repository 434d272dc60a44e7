"""Learns a factorized (`pace`) model, in which the timing of actions is independent of their choice.

Given each action's intention, the likelihood factors into five regressions over rule bodies: timing,
action, arguments, intention onset and completion. The tracker samples what is not labelled, and scores
validation folds.
"""
