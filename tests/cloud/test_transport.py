"""A device's manners: `Retry-After`, proxies, and what it says of a certificate."""

import base64
import email.utils
import re
import select
import shlex
import shutil
import socket
import socketserver
import ssl
import subprocess
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

from pocketrl import PocketError
from pocketrl.device.link import Client, Cloud
from pocketrl.device.link.transport import Reply, Transport, proxy_for, seconds_to_wait
from tests.cloud.servers import certificate, in_thread, tap

needs_openssl = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
TUTORIAL = Path(__file__).parents[2] / "docs/tutorials/app.md"


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize("status", [429, 503])
def test_nothing_is_sent_before_the_time_that_the_server_named(service, status):
    with Client(service.cloud(), states=2, actions=2, background=False) as client:
        busy = [Reply(status, b"{}", "3600")]
        requests = tap(service.connect(client), lambda path, reply: busy.pop() if busy else reply)
        client.update_model(0, 0, 1, 1.0)
        assert not client.sync_policy()
        client.hint(online=True)
        assert not client.flush() and len(requests) == 1
        assert 3000 < client.transport.quiet_until - time.monotonic() <= 3600
        client.transport.quiet_until -= 3600
        assert client.flush()


def test_retry_after_may_be_a_date_or_nonsense():
    assert 3000 < seconds_to_wait(email.utils.formatdate(time.time() + 3600, usegmt=True)) <= 3600
    assert [seconds_to_wait(each) for each in ("", "-5", "soon", "9" * 400)] == [0, 0, 0, 86_400]


def test_the_server_says_how_long_to_wait(server, monkeypatch):
    monkeypatch.setattr(server.service, "rate", 0.01)
    headers = {"Authorization": f"Bearer {server.cloud().token}"}
    with httpx.Client(base_url=server.url, headers=headers, trust_env=False) as http:
        replies = [http.get("/v1/model") for _ in range(2)]
    assert replies[1].status_code == 429 and 0 < int(replies[1].headers["Retry-After"]) <= 100


@pytest.mark.parametrize(
    ("variables", "host", "proxy"),
    [
        ({"HTTPS_PROXY": "proxy.test:3128"}, "fleet.test", "proxy.test:3128"),
        ({"all_proxy": "http://proxy.test"}, "fleet.test", "proxy.test"),
        ({"http_proxy": "http://proxy.test"}, "fleet.test", None),
        ({"https_proxy": "http://proxy.test", "NO_PROXY": "a.test, .b.test"}, "fleet.b.test", None),
        ({"https_proxy": "http://proxy.test"}, "127.0.0.1", None),
    ],
)
def test_the_usual_variables_choose_the_proxy(monkeypatch, variables, host, proxy):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert getattr(proxy_for(urlsplit(f"https://{host}:8750")), "netloc", None) == proxy


def test_a_proxy_of_another_kind_is_named_without_its_password(monkeypatch):
    monkeypatch.setenv("https_proxy", "socks5://me:hunter2@proxy.test")
    with pytest.raises(PocketError, match="must look like http://host:port") as error:
        proxy_for(urlsplit("https://fleet.test"))
    assert "hunter2" not in str(error.value)


class Tunnel(socketserver.BaseRequestHandler):
    """A proxy that leads every name to the one server of the test."""

    def handle(self):
        seen, near = self.server.seen, self.request
        while not b"".join(seen).endswith(b"\r\n\r\n"):
            seen.append(near.recv(4096))
        with socket.create_connection(self.server.target) as far:
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while data := (ready := select.select([near, far], [], [])[0][0]).recv(2**16):
                seen.append(data)
                (far if ready is near else near).sendall(data)


@needs_openssl
def test_a_device_reaches_its_server_through_a_proxy_that_sees_no_token(tmp_path, monkeypatch):
    cert, key = certificate(tmp_path, "DNS:fleet.test")
    with (
        in_thread(tmp_path / "cloud.db", (cert, key)) as server,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy,
    ):
        proxy.seen, proxy.target = [], ("127.0.0.1", urlsplit(server.url).port)
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        monkeypatch.setenv("https_proxy", f"http://me:a%40b@127.0.0.1:{proxy.server_address[1]}")
        cloud = Cloud("https://fleet.test:8750", server.cloud().token, ca_file=cert, timeout=60)
        with Client(cloud, states=2, actions=2, background=False) as client:
            assert client.sync_policy()
    seen = b"".join(proxy.seen)
    assert seen.startswith(b"CONNECT fleet.test:8750 ") and base64.b64encode(b"me:a@b") in seen
    assert cloud.token.encode() not in seen


@pytest.fixture
def strict(monkeypatch):
    """Verify as Python does from 3.13 on."""
    make = ssl.create_default_context

    def stricter(**options):
        context = make(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    monkeypatch.setattr(ssl, "create_default_context", stricter)


def openssl(folder, command):
    subprocess.run(shlex.split(command), cwd=folder, check=True, capture_output=True)


def visit(folder, ca_file):
    with in_thread(folder / "cloud.db", (folder / "cert.pem", folder / "key.pem")) as server:
        transport = Transport(server.cloud(ca_file=ca_file, timeout=60))
        reply = transport.request("/health")
        transport.carry.close()
        return reply


@needs_openssl
def test_the_tutorials_certificate_passes_the_stricter_rules(tmp_path, strict):
    (command,) = re.findall(r"^openssl .*\\\n.*$", TUTORIAL.read_text("utf-8"), re.M)
    openssl(tmp_path, command.replace("\\\n", "").replace("$SERVER", "127.0.0.1"))
    assert visit(tmp_path, tmp_path / "cert.pem").status == 200


@needs_openssl
def test_a_certificates_real_fault_is_named(tmp_path, strict):
    certificate(tmp_path, "DNS:elsewhere.test")
    with pytest.raises(PocketError, match=r"mismatch.*in its subjectAltName") as error:
        visit(tmp_path, tmp_path / "cert.pem")
    assert "ca_file" not in str(error.value)

    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    openssl(tmp_path, f"{request} -subj /CN=issuer -keyout ca.key -out ca.pem")
    issued = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1"
    openssl(tmp_path, f"{request} -subj /CN=pocketrl {issued} -keyout key.pem -out cert.pem")
    with pytest.raises(PocketError, match=r"key usage.*From 3\.13 on") as error:
        visit(tmp_path, tmp_path / "ca.pem")
    assert "ca_file" not in str(error.value)
