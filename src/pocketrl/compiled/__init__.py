"""Machine code for the CPU: its cache, its threads, and networks that run in it."""
