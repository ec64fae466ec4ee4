"""Attacks on a person's whole set of releases."""
