"""Runs a study's steps on Dask workers. Importing its modules needs the `cluster` extra."""
