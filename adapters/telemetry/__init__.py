"""Car telemetry as driving regimes and signals."""
