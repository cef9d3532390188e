"""Finishes what an app's `async def` function has only begun."""

from collections.abc import Awaitable
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from pocketrl.base.errors import PocketError


def finished(result: Any, *, lazy: bool = False) -> Any:
    """Return a function's result, running it to its end if it is a coroutine.

    A generator's body has not run either, which only a `lazy` caller will see to.
    """
    if isinstance(result, AsyncGeneratorType) or (isinstance(result, GeneratorType) and not lazy):
        raise PocketError("It is a generator, so calling it runs none of its body.")
    if not isinstance(result, CoroutineType):
        return result
    import asyncio

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run(result)
    result.close()
    raise PocketError(
        "It is async, and this thread's event loop cannot run it while the agent waits. Use "
        "await agent.observe_once_async()."
    )


async def awaited(result: Any) -> Any:
    """Like `finished`, but on the caller's own event loop."""
    return await result if isinstance(result, Awaitable) else finished(result)
