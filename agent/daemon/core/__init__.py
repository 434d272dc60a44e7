"""The daemon without I/O: journal entries go in, and publications come out."""
