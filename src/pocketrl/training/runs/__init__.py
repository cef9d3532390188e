"""A run: its plan, its folder, its checks, and the loop that drives a trainer."""
