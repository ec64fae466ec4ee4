"""Attacks that make the gallery look like the release, and correlate."""
