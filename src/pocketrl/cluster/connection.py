"""A Dask client of the cluster that the user chose: a local one, our own, or one that stands."""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from distributed import Client

from pocketrl.base.errors import PocketError
from pocketrl.cluster import environment, network
from pocketrl.cluster.processes import OWN_GROUP, POSIX
from pocketrl.cluster.worker import ONE_THREAD, count_cores

CONNECT_SECONDS, STOP_SECONDS, POLL_SECONDS = 10.0, 15.0, 0.01
LOCAL_WORKER = """
from pocketrl.cluster.processes import start_fork_server
start_fork_server()
from pocketrl.cluster.worker import serve_parent
serve_parent()
"""


@asynccontextmanager
async def connected(
    cluster: str | None, listen: str | None, tls: network.Folder | None, cores: int | None
) -> AsyncIterator[Client]:
    """With neither `cluster` nor `listen`, this machine's cores are the cluster."""
    if cluster and (listen or cores):
        raise PocketError("--cluster names a scheduler that stands. Drop --listen and --cores.")
    network.quieten()
    async with AsyncExitStack() as stack:
        if not (cluster or listen):
            from pocketrl.cluster.certificates import make_certificates

            # Even on loopback: any other user of this machine could reach the port.
            tls = stack.enter_context(tempfile.TemporaryDirectory(prefix="pocketrl-"))
            make_certificates(Path(tls))
            listen, cores = f"{network.LOOPBACK}:0", count_cores(cores)
        where = network.endpoint(cluster or listen or "", tls, listens=not cluster)
        if listen:
            scheduler = await stack.enter_async_context(await network.open_scheduler(where))
            where = where._replace(
                host="localhost" if where.everywhere else where.host, port=scheduler.port
            )
            if cores:
                await stack.enter_async_context(
                    _local_worker(where.address, tls, count_cores(cores))
                )
        client = Client(
            where.address,
            security=where.security,
            asynchronous=True,
            set_as_default=False,
            timeout=CONNECT_SECONDS,
        )
        try:
            await stack.enter_async_context(client)
        except (TimeoutError, OSError) as error:
            raise PocketError(f"Cannot reach {where.address}: {network.explain(error)}.") from error
        yield client


@asynccontextmanager
async def _local_worker(
    address: str, tls: network.Folder | None, cores: int
) -> AsyncIterator[None]:
    """Not by `multiprocessing`, which would run the user's script again."""
    path = os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)
    process = subprocess.Popen(
        [sys.executable, "-P", "-c", LOCAL_WORKER, address, os.fspath(tls or ""), str(cores)],
        stdin=subprocess.PIPE,
        env={**os.environ, **environment.overrides(**ONE_THREAD, PYTHONPATH=path)},
        process_group=0 if POSIX else None,  # Ctrl-C is for the coordinator to handle
        creationflags=OWN_GROUP,
    )
    try:
        yield
    finally:
        assert process.stdin
        process.stdin.close()
        deadline = time.monotonic() + STOP_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            await asyncio.sleep(POLL_SECONDS)
        process.kill()
