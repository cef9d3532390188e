"""Starts JAX as the trainers use it: on one device, with a disk cache, and with plain errors."""

import functools
import glob
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jax
from platformdirs import user_cache_path

from pocketrl.base.errors import PocketError

DAMAGED = re.compile("Error reading persistent compilation cache entry for '(.+?)'")


def enable_cache() -> None:
    """Keep compiled updates on disk, unless the user has chosen a cache or there is no room."""
    if jax.config.jax_compilation_cache_dir:
        return
    # Versions of Python compress the same entry in different ways.
    folder = user_cache_path("pocketrl") / "jax" / str(sys.implementation.cache_tag)
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if os.access(existing, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@functools.cache
def start_jax() -> str:
    """Start JAX's backends quietly, and return its last complaint about a GPU, if it had any.

    With the gpu extra and no card, or a card and no extra, JAX would log one in every run.
    """
    # A card's memory is then taken as it is needed, which leaves the rest to other runs.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    said = [""]

    def note(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            said.append(str(record.exc_info[1]) if record.exc_info else record.getMessage())
        return record.levelno < logging.WARNING

    logger = logging.getLogger("jax._src.xla_bridge")
    logger.addFilter(note)
    try:
        jax.devices()
    except RuntimeError as error:  # a card that is full or taken; the CPU has started by then
        said.append(str(error))
    finally:
        logger.removeFilter(note)
    return said[-1]


@contextmanager
def working_on(gpu: "jax.Device | None") -> Iterator[None]:
    """Put JAX's work, in every thread, on a GPU. With None, keep it off any that JAX has."""
    start_jax()
    before = jax.config.jax_default_device
    if gpu or jax.default_backend() != "cpu":
        jax.config.update("jax_default_device", gpu or jax.devices("cpu")[0])
    try:
        yield
    finally:
        jax.config.update("jax_default_device", before)


@contextmanager
def explaining_memory() -> Iterator[None]:
    """Turn JAX's running out of memory into advice."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise PocketError(
            "The trainer ran out of memory. Start a run with --set and lower envs, horizon, batch "
            "or replay, or more minibatches."
        ) from error


@contextmanager
def mending_cache() -> Iterator[None]:
    """Delete the cache's entries for a function if one is damaged, so that JAX writes it anew.

    JAX itself only warns, in every run.
    """
    show = warnings.showwarning

    def mend(message: Warning | str, *where: Any, **more: Any) -> None:
        if not (damaged := DAMAGED.match(str(message))):
            return show(message, *where, **more)
        folder = Path(jax.config.jax_compilation_cache_dir)
        for entry in folder.glob(f"{glob.escape(damaged[1])}-*"):
            with suppress(OSError):
                entry.unlink()

    with warnings.catch_warnings():
        warnings.filterwarnings("always", DAMAGED.pattern)
        warnings.showwarning = mend
        yield
