"""A large fleet, written straight into a server's tables."""

import time

import sqlalchemy as sql

from pocketrl.cloud.tables import devices, fleets, turns

DAY = 86_400


def crowd(server, fleet, count, days=0):
    """Add phone-0 and onwards, each with a turn on each day, whose reward rises by 1 a day.

    Every 10th is stale, every 25th is revoked, and phone-7 earns 100 less than the others.
    """
    now = time.time()
    with server.database.writing() as connection:
        if not server.database.is_sqlite:
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        id = connection.scalar(sql.select(fleets.c.id).filter_by(name=fleet))
        rows = [
            {
                "fleet": id,
                "name": f"phone-{k}",
                "token": None if k % 25 == 24 else f"{id} {k}",
                "seen": now - (3 * DAY if k % 10 == 3 else 60) - k / count,
                "transitions": 48 * days + k,
                "backlog": k % 7,
                "reports": True,
            }
            for k in range(count)
        ]
        connection.execute(devices.insert(), rows)
        poor = sql.case((devices.c.name == "phone-7", 100), else_=0)
        for day in range(days):
            same = {"key": day, "version": 1 + day // 8, "time": now - (days - day) * DAY}
            same |= {"episodic": True, "overruled": False, "clipped": False}
            values = devices.c.fleet, devices.c.id, day - poor, *map(sql.literal, same.values())
            each = sql.select(*values).where(devices.c.fleet == id).order_by(devices.c.id)
            names = "fleet", "device", "reward", *same
            connection.execute(turns.insert().from_select(names, each))
        if not server.database.is_sqlite:  # as its autovacuum would have by now
            connection.exec_driver_sql("ANALYZE")
