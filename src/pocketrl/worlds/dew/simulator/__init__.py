"""The exact simulator, and the scenarios that it plays."""
