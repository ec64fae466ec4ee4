"""Keys, the cache and the execution of steps. It knows nothing of privacy."""
