"""Tracked positions as scenes, and as the movement actions of each person in them."""
