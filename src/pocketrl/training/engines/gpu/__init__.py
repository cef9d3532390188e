"""Worlds and frames in a GPU's memory, for the JAX engine. Nothing imports this unasked."""
