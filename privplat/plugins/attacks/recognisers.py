"""Attacks that link faces with a pretrained recogniser."""
