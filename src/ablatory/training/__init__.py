"""Training: one loop for a group of models, and what it needs."""
