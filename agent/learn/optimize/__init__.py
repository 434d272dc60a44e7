"""Losses and solvers that the learners share."""
