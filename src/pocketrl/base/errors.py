"""The error that blames the user's input, and the wording that every room shares."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

SHOWN = 200  # characters of a wrong value, in a message
WRONG_VALUES = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class PocketError(ValueError):
    """Bad input or an impossible request. The command line prints it without a traceback."""


def unknown(what: str, name: object, known: Iterable[str]) -> PocketError:
    """Return the error for a name that is not among `known`, with the nearest right one."""
    import difflib

    names = list(known)
    by_folded = {each.lower(): each for each in names}
    nearest = difflib.get_close_matches(str(name)[:SHOWN].lower(), by_folded, n=1, cutoff=0.5)
    hint = f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
    worth_listing = 0 < len(names) <= (12 if hint else 50)
    listing = f" Choose from: {', '.join(each[:SHOWN] for each in names)}." if worth_listing else ""
    return PocketError(f"Unknown {what} {name!r:.{SHOWN}}.{hint}{listing}")


def refuse_newer(name: object, version: object, latest: int) -> None:
    """Check the format version of a stored file, before anything else is read or written."""
    if type(version) is not int or version < 1:
        raise PocketError(f"{name} is damaged: its format version is {version!r:.{SHOWN}}.")
    if version > latest:
        raise PocketError(
            f"{name} has format version {version}, from a newer pocketrl; this one reads up to "
            f"version {latest}. Upgrade pocketrl to open it."
        )


@contextmanager
def malformed(what: str) -> Iterator[None]:
    """Wrap the use of stored or received values, so that any wrong one is a `PocketError`."""
    try:
        yield
    except PocketError:
        raise
    except WRONG_VALUES as error:
        raise PocketError(f"{what}: {error!r:.{SHOWN}}.") from error


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional part, so that a missing one gives the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise PocketError(
            f"This needs {error.name}, which is not installed. In pocketrl's folder, run: "
            f'pip install ".[{extra}]"'
        ) from error
