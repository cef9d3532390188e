"""What a proxy knows, what a policy sees of it, and the hand-written schedulers."""
