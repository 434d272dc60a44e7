"""Stage 1: match rules against facts and discrete states, and compute each state's rates."""
