"""A user's own encoder, run as production runs it."""
