"""Interfaces, splits, statistics and the runner. Knows no particular plugin."""
