"""Finding the readings of a release that tell more about a target than its values do, and guessing from them.

The work is sorting, counting and picking bits, so it is done in NumPy on the host.
"""
