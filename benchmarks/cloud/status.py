"""The status page of a large fleet: seconds from a request to the whole page, over HTTP.

python -m benchmarks cloud.status [--devices 10000 100000] [--turns 64] [--postgresql]
"""

import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import httpx

from benchmarks import harness
from tests.cloud.crowds import crowd
from tests.cloud.servers import in_process, postgresql

VIEWS = {
    "First page": {},
    "Search": {"find": "phone-777"},
    "Last page by name": {"sort": "name", "page": 10**6},
    "Sorted by reward": {"sort": "reward"},
}
REPEATS = 3


def timed(http, query):
    start = time.perf_counter()
    reply = http.get("/", params=query).raise_for_status()
    return time.perf_counter() - start, len(reply.content)


def measure(location, devices, turns):
    with in_process(location) as server:
        crowd(server, fleet := server.fleet(), devices, turns)
        auth = "", server.fleets.viewer("benchmark")
        with httpx.Client(base_url=server.url, auth=auth, timeout=600, trust_env=False) as http:
            _, size = timed(http, {"fleet": fleet})
            seconds = [
                statistics.median(timed(http, {"fleet": fleet, **view})[0] for _ in range(REPEATS))
                for view in VIEWS.values()
            ]
    return *(f"{each:.2f}" for each in seconds), f"{size / 1000:.0f}"


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--devices", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--turns", type=int, default=64, help="of each device; 64 are kept")
    parser.add_argument("--postgresql", action="store_true", help="a temporary one, not SQLite")
    args = parser.parse_args()
    table = harness.Table("Devices", *VIEWS, "Page, kB")
    for devices in args.devices:
        with ExitStack() as stack:
            if args.postgresql:
                location, _ = stack.enter_context(postgresql("-F"))
            else:
                location = Path(stack.enter_context(tempfile.TemporaryDirectory()), "cloud.db")
            table.row(f"{devices:,}", *measure(location, devices, args.turns))


if __name__ == "__main__":
    main()
