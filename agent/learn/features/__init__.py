"""Candidate rule bodies, and their values on the training data."""
