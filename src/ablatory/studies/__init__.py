"""Comparisons: planning the runs, choosing the next ones and executing them."""
