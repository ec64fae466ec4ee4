"""Scores and their intervals, from per-image values. It needs no torch, so a store can be compared without it."""
