"""Parsing shared by action, telemetry and track tables: rows, column roles, units, numbers and times."""
