"""Alembic's steps from one format of the server's database to the next."""

from pathlib import Path

import sqlalchemy as sql
from alembic import command
from alembic.config import Config


def upgrade(connection: sql.Connection, version: int) -> None:
    """Bring tables of format `version` up to date, within the connection's transaction."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    # A revision's name is its format's version, which every release reads from `pocketrl_format`.
    command.stamp(config, str(version), purge=True)
    command.upgrade(config, "head")
