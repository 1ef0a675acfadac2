"""Command-channel faults, and how training samples them."""
