"""How algorithms run: the trainers' loops, and the compiled, JAX and GPU engines under them."""
