"""Add releases, leases and builds, and take the readings' statistics out of federated models."""

from typing import Any

import sqlalchemy as sql
from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text

from pocketrl.cloud.migrations.declared_ranges import move_to_declared_ranges

revision, down_revision = "2", "1"

JSON = sql.JSON(none_as_null=True)
NEW_COLUMNS: dict[str, dict[str, Any]] = {
    "fleets": {
        "builds": JSON,
        "stamp": BigInteger,
        "last_version": Integer,
        "latest": Integer,
        "promoted": Integer,
        "held": Boolean,
        "margin": Double,
        "reward_limit": Double,
        "holder": Text,
        "lease": Double,
    },
    "devices": {"first_batch": BigInteger, "reports": Boolean, "comparison": BigInteger},
    "batches": {"time": Double, "format": Integer, "build": Integer},
    "versions": {"description": JSON, "origin": LargeBinary, "promoted": Boolean},
}
OF_FLEET = "FROM pocketrl_fleets WHERE pocketrl_fleets.id = pocketrl_versions.fleet"
FIRST_VALUES = (
    """UPDATE pocketrl_fleets SET builds = '[]', stamp = 0, held = false, margin = 0.02,
        last_version = (SELECT coalesce(max(number), 0) FROM pocketrl_versions
        WHERE fleet = pocketrl_fleets.id)""",
    "UPDATE pocketrl_fleets SET latest = nullif(last_version, 0)",
    # No device may be given an average of fewer than three. A policy file is always version 1.
    """UPDATE pocketrl_fleets SET latest = CASE WHEN pretrained THEN 1 END, epoch = epoch + 1
        WHERE mode = 'federated' AND 3 > (SELECT count(*) FROM pocketrl_devices
        WHERE fleet = pocketrl_fleets.id AND transitions > 0)""",
    # Its devices run the latest version. A fleet that came from a file has that much to lose.
    "UPDATE pocketrl_fleets SET promoted = latest WHERE pretrained",
    f"""UPDATE pocketrl_versions SET description = (SELECT description {OF_FLEET}),
        origin = (SELECT origin {OF_FLEET}),
        promoted = data IS NULL OR number = (SELECT coalesce(promoted, 0) {OF_FLEET})""",
    "UPDATE pocketrl_versions SET note = 'promoted before releases' WHERE promoted AND note = ''",
    # When a device joined was not recorded, so any version may have learned from it.
    """UPDATE pocketrl_devices SET reports = false,
        first_batch = CASE WHEN transitions > 0 THEN 0 END""",
    "UPDATE pocketrl_batches SET time = 0, format = 1, build = 0",
    # Weights that still wait hold their device's statistics.
    """DELETE FROM pocketrl_batches
        WHERE fleet IN (SELECT id FROM pocketrl_fleets WHERE mode = 'federated')""",
)


def upgrade() -> None:
    for table, columns in NEW_COLUMNS.items():
        for name, kind in columns.items():
            op.add_column(f"pocketrl_{table}", Column(name, kind))
    _create(
        "turns",
        _owner("device", "devices"),
        Column("key", BigInteger),
        Column("version", Integer),
        Column("overruled", Boolean),
        Column("episodic", Boolean),
        Column("reward", Double),
        Column("clipped", Boolean),
        sql.UniqueConstraint("device", "key"),
    )
    _create(
        "comparisons",
        Column("candidate", Integer),
        Column("control", Integer),
        Column("started", Double),
        Column("automatic", Boolean),
        Column("experience", BigInteger),
        Column("last_turn", BigInteger),
        Column("by_turns", Boolean),
        Column("share", Double),
        Column("quota", Integer),
        Column("given", Integer),
        Column("outcome", Text),
        Column("margin", Double),
        Column("live", JSON),
        Column("logs", JSON),
    )
    for statement in FIRST_VALUES:
        op.execute(statement)
    move_to_declared_ranges(op.get_bind())


def _create(name: str, *columns: sql.schema.SchemaItem) -> None:
    key = Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
    table = f"pocketrl_{name}"
    op.create_table(table, key, _owner("fleet", "fleets"), *columns, sqlite_autoincrement=True)
    op.create_index(f"{table}_of_fleet", table, ["fleet", "id"])


def _owner(name: str, table: str) -> Column[int]:
    key = sql.ForeignKey(f"pocketrl_{table}.id", ondelete="CASCADE")
    return Column(name, BigInteger().with_variant(Integer, "sqlite"), key, nullable=False)
