"""Opens a store for an app whose sensors or actions may have changed since it last ran."""

import json
import logging

from pocketrl.base.errors import PocketError
from pocketrl.device.store import Store
from pocketrl.learning.layout import KINDS, Layout, Translation

log = logging.getLogger("pocketrl")


def enrol(store: Store, name: str, layout: Layout) -> int:
    """Return the id of the agent's layout, adding it if it is new. Refuse another agent's store."""
    (latest,) = store.execute("SELECT max(id) FROM layouts").fetchone()
    if latest and store.layout(latest) == layout:
        return int(latest)
    if latest and store.progress.decisions:
        old = store.layout(latest)
        if why := _why_another(old, layout):
            path = store.database.path
            raise PocketError(
                f"{path} cannot be agent {name!r}'s: {why}. Its data is untouched. Undo the "
                f'change, or archive that store and start anew: pocketrl agent archive "{path}"'
            )
        log.info("Agent %r carries on with other sensors or actions than before.", name)
    else:
        store.set_note("origin", None)
    id = (latest or 0) + 1
    store.execute("INSERT INTO layouts VALUES (?, ?)", id, json.dumps(layout.to_dict()))
    return id


def _why_another(old: Layout, new: Layout) -> str:
    before, now = old.interface, new.interface
    if before.actions.kind != now.actions.kind:
        return f"it had {KINDS[before.actions.kind]}, not {KINDS[now.actions.kind]}"
    translation = Translation(old, new)
    if translation.actions.max() < 0:
        return f"it has none of the actions {', '.join(before.actions.names)} any more"
    if translation.columns.max() < 0:
        names = ", ".join(field.name for field in before.inputs.fields)
        return f"it has none of the sensors {names} any more"
    return ""
