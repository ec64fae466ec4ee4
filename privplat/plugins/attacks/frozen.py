"""Attacks on the frozen features of foundation models."""
