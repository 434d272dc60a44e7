"""Stage 2: propagate the hypotheses over an interval without actions."""
