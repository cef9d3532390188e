"""A worker sets variables for its own processes. A job's command gets the user's."""

import json
import os

REPLACED = "POCKETRL_REPLACED"  # holds what each variable that we set was before; null if unset


def overrides(**changes: str) -> dict[str, str]:
    """Return the variables to set for these changes, with the record that undoes them."""
    before = {name: os.environ.get(name) for name in changes} | _replaced()
    return {**changes, REPLACED: json.dumps(before)}


def as_the_user_set_it() -> dict[str, str]:
    variables = {**os.environ, **_replaced(), REPLACED: None}
    return {name: value for name, value in variables.items() if value is not None}


def restore(name: str) -> None:
    """Give a variable of this process the user's value again."""
    if (value := as_the_user_set_it().get(name)) is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _replaced() -> dict[str, str | None]:
    return json.loads(os.environ.get(REPLACED, "{}"))
