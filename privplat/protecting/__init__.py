"""Defenses in real use: on a user's own photos, or handed to a service."""
