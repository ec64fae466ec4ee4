"""Builds a study's graph of steps. Equal work gets equal keys, which is how studies share it."""
