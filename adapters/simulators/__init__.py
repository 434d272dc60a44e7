"""Simulated people, whose true intentions are known. Each module has `simulate(stream, seconds, seed)`."""
