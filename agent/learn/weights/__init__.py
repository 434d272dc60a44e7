"""Maximum-likelihood estimation of a given model's parameters."""
