"""Learning models from recordings, and scoring them."""
