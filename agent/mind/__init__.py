"""Belief, forecast and triggers. Events and times go in, messages come out."""
