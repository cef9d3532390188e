"""Exactly-once delivery over TLS between network namespaces, with loss, delay, cuts and kills.

sudo python -m benchmarks cloud.faults [ROUNDS]

Needs Linux with iproute2, nftables, vde-switch, vde-wirefilter and openssl. All traffic stays
inside three namespaces, which it makes and removes.
"""

import os
import signal
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from benchmarks import harness
from tests.cloud.faults import Trial
from tests.cloud.servers import certificate

ADDRESSES = {"server": "10.77.0.1", "device": "10.77.0.2"}
LOSS, DELAY = 30, "50+20"  # per cent, and milliseconds with jitter, in each direction
ROUNDS, PAUSE = 40, 1.5


def inside(host):
    return "ip", "netns", "exec", f"pocketrl-{os.getpid()}-{host}"


def shell(host, script):
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    subprocess.run([*inside(host), "sh", "-ec", script], check=True, **quiet)


@contextmanager
def network(folder):
    """Join two hosts through a third namespace, in which a wire delays every frame."""
    names = [inside(host)[-1] for host in (*ADDRESSES, "wire")]
    try:
        for name in names:
            subprocess.run(["ip", "netns", "add", name], check=True)
        for host, address in ADDRESSES.items():
            shell(
                "wire",
                f"""ip link add {host} type veth peer name eth0 netns {inside(host)[-1]}
                ip tuntap add tap-{host} mode tap; ip link add br-{host} type bridge
                ip link set {host} master br-{host} up; ip link set tap-{host} master br-{host} up
                ip link set br-{host} up""",
            )
            shell(host, f"ip address add {address}/24 dev eth0; ip link set eth0 up")
        shell(
            "wire",
            f"""vde_switch --daemon --hub --tap tap-server --sock {folder}/hub; sleep 1
            cd {folder}
            setsid -f sh -c 'sleep 3600 | wirefilter -v $PWD/hub:tap://tap-device -d {DELAY}'""",
        )
        yield
    finally:
        for name in names:
            for pid in subprocess.run(
                ["ip", "netns", "pids", name], capture_output=True
            ).stdout.split():
                with suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            subprocess.run(["ip", "netns", "delete", name], check=False)


def lose(requests, replies):
    """Drop these percentages of the packets that reach the server and the devices."""
    for host, share in (("server", requests), ("device", replies)):
        rule = "drop" if share == 100 else f"numgen random mod 100 lt {share} drop"
        chain = (
            f"chain input {{ type filter hook input priority 0; {rule if share else 'accept'}; }}"
        )
        shell(host, f"nft 'flush ruleset; table ip faults {{ {chain}; }}'")


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("rounds", nargs="?", type=int, default=ROUNDS)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as name, network(folder := Path(name)):
        cert, key = certificate(folder, f"IP:{ADDRESSES['server']}")
        options = "--host", ADDRESSES["server"], "--cert", cert, "--key", key
        hosts = inside("server"), inside("device")

        def cut(requests, replies):
            lose(requests, replies)
            time.sleep(PAUSE)
            lose(LOSS, LOSS)
            time.sleep(2 * PAUSE)

        lose(LOSS, LOSS)
        with closing(Trial(folder, devices=6, options=options, ca_file=cert, hosts=hosts)) as trial:
            trial.shake(rounds, PAUSE, [lambda: cut(100, 100), lambda: cut(LOSS, 100)])
            early = trial.server.facts(trial.fleet)["transitions"]
            lose(0, 0)
            total = trial.audit()
    print(
        f"{total:,} transitions acknowledged, each counted once; {early:,} arrived amid the faults"
    )
    print(f"Kills: {dict(trial.kills)}; partitions: {rounds // 2}")


if __name__ == "__main__":
    main()
