"""The server's tables. A change here needs a step in `migrations`, and a higher `VERSION`."""

import sqlalchemy as sql
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Table, Text
from sqlalchemy.schema import SchemaItem

VERSION = 3
ROW_BYTES = 1024  # that a batch's `size` has on top of its data

METADATA = sql.MetaData()
JSON = sql.JSON(none_as_null=True)


def _table(name: str, *columns: SchemaItem) -> Table:
    """Return a table whose ids only ever rise, even after rows are deleted."""
    key = Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
    return Table(f"pocketrl_{name}", METADATA, key, *columns, sqlite_autoincrement=True)


def _owner(name: str, table: Table) -> Column[int]:
    return Column(name, sql.ForeignKey(table.c.id, ondelete="CASCADE"), nullable=False)


formats = _table("format", Column("version", Integer))
viewers = _table("viewers", Column("name", Text, unique=True), Column("token", Text, unique=True))
fleets = _table(
    "fleets",
    Column("name", Text, unique=True),
    Column("public_id", Text),
    Column("mode", Text),
    Column("planner", Text),
    Column("pretrained", Boolean),
    Column("epoch", Integer, default=0),  # rises when devices must drop what earlier models gave
    Column("description", JSON),  # from the policy or the first device
    Column("origin", LargeBinary),  # the policy file that it was made from
    Column("builds", JSON, default=[]),  # the descriptions of the app's later builds
    Column("stamp", BigInteger, default=0),  # drawn anew whenever its versions change
    Column("last_version", Integer, default=0),
    Column("latest", Integer),  # the version that learning goes on from
    Column("promoted", Integer),  # the version that devices run; null while that is the latest
    Column("held", Boolean, default=False),
    Column("margin", Double),  # the loss that a release may risk, as a share of the reward
    Column("reward_limit", Double),  # to which devices clip the turns that they report
    Column("holder", Text),  # the server that learns for it
    Column("lease", Double),  # until when, by the database's clock
)
devices = _table(
    "devices",
    _owner("fleet", fleets),
    Column("name", Text),
    Column("token", Text, unique=True),  # its hash; null once revoked
    Column("seen", Double),
    Column("backlog", BigInteger, default=0),
    Column("transitions", BigInteger, default=0),  # ever delivered
    Column("discarded", BigInteger, default=0),  # of those, by going back to an earlier version
    Column("unfinished", Double, default=0),  # the reward so far of the episode that is under way
    Column("streams", sql.JSON, default=[]),  # [stream, highest number taken], oldest first
    Column("first_batch", BigInteger),  # no version from before it has learned from this device
    Column("reports", Boolean, default=False),  # whether it can take part in a comparison
    Column("comparison", BigInteger),  # the latest whose candidate it was given
    sql.UniqueConstraint("fleet", "name"),
)
batches = _table(
    "batches",
    _owner("fleet", fleets),
    _owner("device", devices),
    Column("transitions", BigInteger),
    Column("reward", Double),
    Column("size", BigInteger),
    Column("data", LargeBinary),
    Column("time", Double),
    Column("format", Integer),  # the version of the records in `data`
    Column("build", Integer),  # whose readings and actions they have; 0 is the fleet's first
    Column("episodes", BigInteger),  # that end in it
    Column("returns", Double),  # their whole reward, with what earlier batches held of it
    sql.Index("pocketrl_batches_of_fleet", "fleet", "id"),
    sql.Index("pocketrl_batches_of_device", "device", "id"),
)
versions = _table(
    "versions",
    _owner("fleet", fleets),
    Column("number", Integer),
    Column("opened", Double),
    Column("saved", Double),
    Column("experience", BigInteger),
    Column("position", BigInteger),  # the last batch that it has learned from
    Column("note", Text, default=""),  # a version with a note is never overwritten
    Column("data", LargeBinary),  # what was learned; null for a policy file as it came
    Column("description", JSON),
    Column("origin", LargeBinary),  # the policy file that it grew from
    Column("promoted", Boolean, default=False),  # whether it ever was
    Column("tallies", LargeBinary),  # each device's steps up to `position`, once that is final
    sql.UniqueConstraint("fleet", "number"),
)
turns = _table(
    "turns",
    _owner("fleet", fleets),
    _owner("device", devices),
    Column("key", BigInteger),  # drawn by the device, so that a repeat is known
    Column("version", Integer),  # 0 is the device's own policy
    Column("overruled", Boolean),
    Column("episodic", Boolean),
    Column("reward", Double),  # for each episode, or without episodes for each step
    Column("clipped", Boolean),
    Column("time", Double),  # when it was reported
    sql.Index("pocketrl_turns_of_fleet", "fleet", "id"),
    sql.Index("pocketrl_turns_of_device", "device", "id"),
    sql.UniqueConstraint("device", "key"),
)
comparisons = _table(
    "comparisons",
    _owner("fleet", fleets),
    Column("candidate", Integer),
    Column("control", Integer),
    Column("started", Double),
    Column("automatic", Boolean),  # whether the server proposed the candidate, and may replace it
    Column("experience", BigInteger),  # of the fleet's latest version, when it started
    Column("last_turn", BigInteger),  # from before it started
    Column("by_turns", Boolean),
    Column("share", Double),  # of the devices, which may be given the candidate
    Column("quota", Integer),  # the most that are; null until the logs have been asked
    Column("given", Integer, default=0),
    Column("outcome", Text),  # null while it runs
    Column("margin", Double),
    Column("live", JSON),  # the gain, and the ends of its interval
    Column("logs", JSON),
    sql.Index("pocketrl_comparisons_of_fleet", "fleet", "id"),
)
rollbacks = _table(
    "rollbacks",
    _owner("fleet", fleets),
    Column("time", Double),
    Column("source", Integer),  # the version that devices ran
    Column("target", Integer),  # the one that learning went back to; null for the very start
    Column("number", Integer),  # of its copy
    Column("steps", BigInteger),  # that stopped counting
    Column("to_forget", Boolean),  # whether it was to forget a device
)
