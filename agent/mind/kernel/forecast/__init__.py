"""Stage 4: forecast the next actions from the filtered hypotheses."""
