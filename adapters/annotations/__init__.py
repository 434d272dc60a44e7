"""Logged or annotated actions and labels: tables, and the files of public data sets."""
