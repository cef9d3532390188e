import os
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from pocketrl import PocketError
from pocketrl.cluster.certificates import make_certificates
from pocketrl.cluster.network import endpoint


@pytest.mark.parametrize(
    "address", ["0.0.0.0:1", "[::]:1", "tcp://192.0.2.1", "localhost.example", "tls://192.0.2.1"]
)
def test_beyond_loopback_needs_tls(address):
    with pytest.raises(PocketError, match="pocketrl dew certs"):
        endpoint(address, None)


@pytest.mark.parametrize("address", ["", ":8786", "host:port", "ws://localhost", "a:99999"])
def test_what_is_no_address_is_refused(address):
    with pytest.raises(PocketError, match="not an address"):
        endpoint(address, None)


def test_addresses_as_users_type_them():
    assert endpoint("localhost", None).address == "tls://localhost:8786"
    assert endpoint("tcp://[::1]:9", None, listens=False).address == "tcp://[::1]:9"


def test_certificates_are_private_and_never_replaced(tmp_path):
    with pytest.raises(PocketError, match="needs the ca"):
        endpoint("localhost", tmp_path)
    make_certificates(tmp_path)
    assert os.name == "nt" or (tmp_path / "member.pem").stat().st_mode & 0o077 == 0
    with pytest.raises(PocketError, match="in use"):
        make_certificates(tmp_path)


@pytest.mark.parametrize("caller", ["ours", "theirs", None])
def test_a_listener_admits_only_its_own_members(tmp_path, caller):
    for name in ("ours", "theirs"):
        make_certificates(tmp_path / name)
    listener = endpoint("localhost", tmp_path / "ours").security.get_listen_args("scheduler")
    client = ssl.create_default_context(cafile=tmp_path / "ours/ca.pem")
    client.check_hostname, client.verify_flags = False, ssl.VERIFY_DEFAULT
    if caller:
        client.load_cert_chain(tmp_path / caller / "member.pem")
    near, far = socket.socketpair()
    with ThreadPoolExecutor() as pool:
        admitted = pool.submit(listener["ssl_context"].wrap_socket, near, server_side=True)
        with client.wrap_socket(far):
            assert (admitted.exception() is None) == (caller == "ours")
        if caller == "ours":
            admitted.result().close()


def test_no_port_of_ours_is_open_to_other_users_of_this_machine(home):
    listener = endpoint("127.0.0.1", None).security.get_listen_args("scheduler")
    assert listener["ssl_context"].verify_mode == ssl.CERT_REQUIRED
    key = home / "loopback-certs/member.pem"
    assert os.name == "nt" or key.stat().st_mode & 0o077 == 0
    first = key.read_bytes()
    assert endpoint("tls://localhost", None, listens=False).protocol == "tls"
    assert key.read_bytes() == first
    with pytest.raises(PocketError, match="any user of this machine"):
        endpoint("tcp://127.0.0.1", None)
