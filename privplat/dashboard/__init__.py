"""The dashboard and the report. They read a store, and need no torch."""
