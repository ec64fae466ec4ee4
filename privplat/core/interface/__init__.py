"""What plugins extend and receive."""
