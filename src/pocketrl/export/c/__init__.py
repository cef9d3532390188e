"""Policies for the C runtime: a list of operations, its flat bytes, and a header with both."""
