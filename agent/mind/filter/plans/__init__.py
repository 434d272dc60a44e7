"""What the hypotheses say about the steps of written plans: the coming ones and the skipped ones."""
