"""Scenario files, and the original simulator's wire protocol."""
