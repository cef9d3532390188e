"""The tables of pocketrl 0.1.0."""

revision, down_revision = "1", None
