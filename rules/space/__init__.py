"""Spatial relations: built-in fluents whose probabilities are computed from tracked positions.

From the bottom up: geometry (distances and angles), layout (a model's spatial statements), neighborhoods (each
person's relations in a frame) and relations (changes between frames).
"""
