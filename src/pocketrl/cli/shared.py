"""The arguments that several commands take."""

import re
import tomllib
from typing import Annotated, Any

import typer

World = Annotated[
    str,
    typer.Argument(
        metavar="WORLD",
        help="A built-in world, a dew scenario file, a Gymnasium id, or your own environment by "
        "its id or its class, as my_module:MyEnv-v0.",
    ),
]
WorldOrLog = Annotated[
    str,
    typer.Argument(
        metavar="WORLD",
        help="A built-in world, a dew scenario file, a Gymnasium id, or your own environment by "
        "its id or its class, as my_module:MyEnv-v0. Or a log: an agent's name or store, or a .csv "
        "or .jsonl file.",
    ),
]
Options = Annotated[
    list[str] | None,
    typer.Option("--option", metavar="KEY=VALUE", help="An option for the world. Repeatable."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON only.")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]


def parse_pairs(pairs: list[str] | None) -> dict[str, Any]:
    """Read KEY=VALUE pairs. A value is TOML, a list such as 64,64, or else plain text."""
    values = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        if not equals or not key.strip():
            raise typer.BadParameter(f"Expected KEY=VALUE, not {pair!r}.")
        values[key.strip().replace("-", "_")] = _value(text.strip())
    return values


def _value(text: str) -> Any:
    if text.lower() in ("true", "false", "none"):
        return {"true": True, "false": False, "none": None}[text.lower()]
    padded = re.sub(r"(^|,)\s*(-?)\.(?=\d)", r"\1\g<2>0.", text)  # TOML wants 0.5 for .5
    for attempt in (text, padded, f"[{padded}]" if text else ""):
        try:
            return tomllib.loads(f"value = {attempt}")["value"]
        except tomllib.TOMLDecodeError:
            continue
    return text
