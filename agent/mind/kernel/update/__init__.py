"""Stage 3: condition the hypotheses on an observed event."""
