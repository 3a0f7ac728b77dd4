"""How gradients become updates: the optimizers, loss scaling and schedules."""
