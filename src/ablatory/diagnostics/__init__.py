"""Trying a configuration without keeping a run: `check`, `lr-find` and `profile`."""
