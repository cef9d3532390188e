"""Measurements, in a folder for each room. `python -m benchmarks` lists them."""
