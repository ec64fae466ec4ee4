"""Undoing simple encodings of a picture, learned from pairs of originals and releases.

The work is sorting, counting and looking up bytes, so it is done in NumPy on the host. Pictures run from 0 to 255.
"""
