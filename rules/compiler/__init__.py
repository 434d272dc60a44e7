"""Compiles a checked model to the flat arrays of `rules.compiler.tables`."""
