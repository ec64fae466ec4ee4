"""A benchmark of broken defenses, whose true leak is known."""
