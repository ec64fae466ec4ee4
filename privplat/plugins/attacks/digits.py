"""Attacks that read what a release's low digits and bits hold."""
