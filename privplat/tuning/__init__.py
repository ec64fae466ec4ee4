"""Finds the most useful defense within a budget of leakage, and proves it on people whom the search never saw."""
