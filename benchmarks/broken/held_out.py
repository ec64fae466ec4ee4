"""Broken defenses that were written after the attackers were frozen, with no sight of them."""

CASES = []
