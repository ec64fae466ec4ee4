"""What each step computes. Each is a pure function of its arguments and its inputs' results."""
