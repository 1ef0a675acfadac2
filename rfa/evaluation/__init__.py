"""The benchmark: its suites, its simulation and its scores."""
