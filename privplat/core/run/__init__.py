"""Drives one study, and turns its outcome into rows."""
