"""The rule language: its grammar, syntax tree, parser and printer."""
