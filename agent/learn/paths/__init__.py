"""Training and scoring of path forecasts. Only `training` needs torch."""
