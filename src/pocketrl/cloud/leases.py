"""Which server learns for a fleet. Any server takes its uploads and serves its versions."""

import os
import secrets
import socket

import sqlalchemy as sql

from pocketrl.cloud.database import Database
from pocketrl.cloud.tables import fleets

LEASE_SECONDS = 6.0
NOW = sql.cast(sql.extract("epoch", sql.func.clock_timestamp()), sql.Double)


class Leases:
    """A server's leases, which run by PostgreSQL's clock. On SQLite it is the only server.

    Attributes:
        mine: The condition on `fleets` under which this server may save what it has learned.
    """

    def __init__(self, database: Database) -> None:
        database.claim()
        self.database, self.name = (
            database,
            f"{socket.gethostname()} {os.getpid()} {secrets.token_hex(4)}",
        )
        self.mine = sql.true() if database.is_sqlite else fleets.c.holder == self.name

    def renew(self) -> None:
        """Extend this server's leases, and take those that have run out."""
        free = fleets.c.lease.is_(None) | (fleets.c.lease < NOW)
        self._set(self.mine | free, holder=self.name, lease=NOW + LEASE_SECONDS)

    def give_up(self) -> None:
        self._set(self.mine, holder=None, lease=None)

    def _set(self, which: sql.ColumnElement[bool], **values: object) -> None:
        if not self.database.is_sqlite:
            ids = sql.select(fleets.c.id).where(which).order_by(fleets.c.id)
            locked = ids.with_for_update(key_share=True)  # in one order, so servers cannot deadlock
            with self.database.writing() as connection:
                connection.execute(fleets.update().where(fleets.c.id.in_(locked)).values(values))
