"""The store: results in SQLite, and cached steps in files. Needs no torch."""
