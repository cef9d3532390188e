"""A service that is called directly, for fleets whose every step is in a known order.

No thread runs and nothing listens: the server learns when `settle` is called, or when a device
waits for it to, and it then finishes all that there is to do.
"""

import json
from contextlib import closing, contextmanager
from urllib.parse import parse_qsl, urlsplit

import sqlalchemy as sql

from pocketrl import PocketError
from pocketrl.cloud import schemas
from pocketrl.cloud.database import Database
from pocketrl.cloud.service import Service
from pocketrl.cloud.tables import fleets
from pocketrl.device import Agent
from pocketrl.device.link.transport import Reply
from pocketrl.protocol.messages import RECEIPT_HEADER
from tests.cloud.servers import Server

POSTS = {
    "/v1/join": (Service.join, schemas.Description),
    "/v1/transitions": (Service.store_transitions, schemas.Upload),
    "/v1/weights": (Service.store_weights, schemas.Weights),
    "/v1/sync": (Service.sync, schemas.Report),
}


class DirectServer(Server):
    """It stands in for a link's `carry`. Unless `eager`, no download waits for learning."""

    def __init__(self, database, eager):
        super().__init__("http://localhost", database)
        self.service, self.eager = Service(database, rate=10**6), eager

    def fleet(self, mode="shared", seed=0, **options):
        name = super().fleet(mode, **options)
        with self.database.writing() as connection:  # the id seeds the fleet's learner
            connection.execute(
                fleets.update().filter_by(name=name).values(public_id=f"{seed:016x}")
            )
        return name

    def agent(self, fleet, device=None, cloud=None, **options):
        options = {"store": ":memory:", "train_on_battery": True, **options}
        agent = Agent("device", cloud=cloud or self.cloud(fleet, device), **options)
        self.connect(agent.link)
        return agent

    def connect(self, link):
        link.transport.carry, link._start = self, lambda: None
        return link

    def settle(self):
        self.service.upkeep()
        self.service.planner.finish()

    def __call__(self, path, body, headers):
        url = urlsplit(path)
        try:
            if self.eager and url.path in ("/v1/model", "/v1/sync"):
                self.settle()
            token = headers["Authorization"].split()[1]
            caller = self.service.caller(token, int(headers.get(RECEIPT_HEADER, 0)))
            if body:
                method, schema = POSTS[url.path]
                reply = method(self.service, caller, schema.model_validate_json(body))
                return Reply(200, json.dumps(reply))
            model = self.service.model(caller, schemas.Wanted(**dict(parse_qsl(url.query))))
        except PocketError as error:
            detail = {"detail": str(error), **getattr(error, "more", {})}
            return Reply(getattr(error, "status", 422), json.dumps(detail))
        if model is None:
            return Reply(204, b"")
        version, body = model.reply(planning=caller.promoted is None)
        return Reply(304 if f'"{version}"' == headers.get("If-None-Match") else 200, body)

    def close(self):
        """A link closes its `carry`, which many others share."""


@contextmanager
def direct(location, *, eager=True):
    with closing(Database(location)) as database:
        if database.is_sqlite:  # nothing here is killed, so nothing need reach the disk
            database.engine.dispose()
            sql.event.listen(
                database.engine, "connect", lambda made, _: made.execute("PRAGMA synchronous = OFF")
            )
        yield DirectServer(database, eager)
