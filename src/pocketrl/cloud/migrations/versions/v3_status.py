"""Add what the status page needs: rollbacks, the steps that they undid, episodes and times."""

from typing import Any

import sqlalchemy as sql
from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary

revision, down_revision = "3", "2"

NEW_COLUMNS: dict[str, dict[str, Any]] = {
    "devices": {"discarded": BigInteger, "unfinished": Double},
    "batches": {"episodes": BigInteger, "returns": Double},
    "versions": {"tallies": LargeBinary},
    "turns": {"time": Double},
}
FIRST_VALUES = (
    "UPDATE pocketrl_devices SET discarded = 0, unfinished = 0",
    """INSERT INTO pocketrl_rollbacks (fleet, time, target, number, to_forget)
        SELECT fleet, opened, CAST(substr(note, 16) AS INTEGER), number, false
        FROM pocketrl_versions WHERE note LIKE 'rolled back to %' ORDER BY id""",
)


def upgrade() -> None:
    for table, columns in NEW_COLUMNS.items():
        for name, kind in columns.items():
            op.add_column(f"pocketrl_{table}", Column(name, kind))
    key = BigInteger().with_variant(Integer, "sqlite")
    op.create_table(
        "pocketrl_rollbacks",
        Column("id", key, primary_key=True),
        Column(
            "fleet", key, sql.ForeignKey("pocketrl_fleets.id", ondelete="CASCADE"), nullable=False
        ),
        Column("time", Double),
        Column("source", Integer),
        Column("target", Integer),
        Column("number", Integer),
        Column("steps", BigInteger),
        Column("to_forget", Boolean),
        sqlite_autoincrement=True,
    )
    op.drop_index("pocketrl_batches_of_device")
    for table in ("pocketrl_batches", "pocketrl_turns"):
        op.create_index(f"{table}_of_device", table, ["device", "id"])
    for statement in FIRST_VALUES:
        op.execute(statement)
