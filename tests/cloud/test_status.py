"""The status page, on both databases, and in a browser over TLS."""

import html
import re
import shutil
import ssl
import time
from urllib.parse import parse_qsl, urlsplit

import httpx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pocketrl.cloud import curves, learning, schemas, status
from pocketrl.cloud.database import Unavailable
from pocketrl.cloud.tables import comparisons, fleets
from pocketrl.cloud.wording import figure
from tests.browser import rendered
from tests.cloud.crowds import crowd
from tests.cloud.direct import direct
from tests.cloud.servers import certificate, in_thread
from tests.cloud.test_server import NETWORK, TABLE

ODD = "\"'><img src=x> &page=2#%_\\ Émile"


@pytest.fixture(scope="module")
def service(location):
    with direct(location) as running:
        yield running
        running.service.leases.give_up()


@pytest.fixture(scope="module")
def crowded(service):
    crowd(service, fleet := service.fleet(), 300, days=8)
    return fleet


def page(service, fleet, **query):
    return status.page(service.database, status.View(fleet=fleet, **query))


def text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def rows(markup):
    """Return each listed device's cells by their labels, and the heights of its trend."""
    found = {}
    for name, cells in re.findall(r'<td class="name">(.*?)</td>(.*?)</tr>', markup, re.S):
        row = {k: text(cell) for k, cell in re.findall(r'data-label="(.*?)">(.*?)</td>', cells)}
        line = "".join(re.findall(r'<polyline points="(.*?)"', cells))
        found[text(name)] = row | {"Trend": [100 - float(y) for y in re.findall(r",(\S+)", line)]}
    return found


def follow(service, markup, words):
    (address,) = re.findall(rf'href="([^"]*)">(?:<strong>\d+</strong> )?{words}\b', markup)
    return page(service, **dict(parse_qsl(urlsplit(html.unescape(address)).query)))


class Sender:
    """A device that calls the service itself."""

    def __init__(self, service, fleet, name="one", description=TABLE):
        self.service, self.token = service.service, service.fleets.token(fleet, name)
        self.number = 0
        self.service.join(self.caller(), schemas.Description(**description))

    def caller(self, delivered=0):
        return self.service.caller(self.token, delivered)

    def send(self, rewards, ends=()):
        size, self.number = len(rewards), self.number + 1
        steps = {"state": [[0]] * size, "action": [1] * size, "next_state": [[1]] * size}
        steps |= {"reward": rewards, "ended": [k in ends for k in range(size)]}
        upload = schemas.Upload(stream="a", number=self.number, **steps)
        return self.service.store_transitions(self.caller(), upload)

    def report(self, version, reward):
        self.number += 1
        turn = schemas.Turn(key=self.number, version=version, reward=reward, episodic=False)
        self.service.sync(self.caller(), schemas.Report(turns=[turn]))


def test_the_top_counts_the_states_and_the_stale_come_first(service, crowded):
    first = page(service, crowded)
    assert all(each in text(first) for each in ("258 live", "30 stale", "12 revoked", "0 unseen"))
    assert list(rows(first))[:31] == [*(f"phone-{k}" for k in range(3, 300, 10)), "phone-0"]
    assert list(rows(follow(service, first, "revoked"))) == [
        f"phone-{k}" for k in range(24, 300, 25)
    ]
    assert "288 live" in text(page(service, crowded, silence=7 * 86_400))


def test_the_pages_hold_each_device_once(service, crowded):
    shown = page(service, crowded, sort="name", down=True)
    names = list(rows(shown))
    while 'rel="next"' in shown:
        names += rows(shown := follow(service, shown, "Next"))
    assert names == [f"phone-{k}" for k in reversed(range(300))]
    assert "251 to 300 of 300" in page(service, crowded, page=99)


@pytest.mark.parametrize(
    ("sort", "down", "first"),
    [("reward", False, 7), ("steps", True, 299), ("backlog", True, 6), ("seen", False, 293)],
)
def test_sorting_looks_at_all_pages(service, crowded, sort, down, first):
    assert next(iter(rows(page(service, crowded, sort=sort, down=down)))) == f"phone-{first}"


def test_any_device_is_found_by_name_and_an_exact_match_leads(service, crowded):
    assert list(rows(page(service, crowded, find=" PHONE-29 ")))[:2] == ["phone-29", "phone-293"]
    for absent in ("%", "phone_1", "\0", "' OR 1=1 --"):
        assert "There is no device with" in text(page(service, crowded, find=absent))


def test_trends_share_a_labelled_scale_and_a_reward_is_the_mean_of_seven_turns(service, crowded):
    shown = page(service, crowded, find="phone-7")
    poor, usual = rows(shown)["phone-7"], rows(shown)["phone-70"]
    assert (poor["Reward"], usual["Reward"], usual["Version"]) == ("-96", "4", "1")
    assert "All trends share one scale, -100 to 50" in text(shown)
    assert usual["Trend"][-1] == pytest.approx(100 * 107 / 150, abs=0.1) and poor["Trend"][0] == 0
    # Days 6 and 7, and days 0 and 1, each less 100 / 288 for phone-7.
    assert "It is 6.15 over the newest quarter of the kept turns, and was 0.153 " in text(shown)


def test_a_large_fleets_curve_is_from_a_sample_and_says_so(service, crowded, monkeypatch):
    monkeypatch.setattr(curves, "SAMPLE", 100)
    assert "768 turns from 96 devices, an even sample" in text(page(service, crowded))


def test_a_fleet_that_earns_more_an_episode_and_less_a_step_is_seen_to_rise(service):
    """As when a battery comes to last the day. Each episode is cut across two uploads."""
    device = Sender(service, fleet := service.fleet())
    for steps, reward in [(4, 1.0)] * 4 + [(20, 0.5)] * 4:
        device.send([reward] * (steps - 1))
        device.send([reward], ends=[0])
    device.send([-9.0])  # of an episode that is not over
    shown = page(service, fleet)
    assert "It is 10 over the newest quarter of the kept uploads, and was 4 " in text(shown)
    assert rows(shown)["one"]["Trend"] == [0, 0, 0, 100, 100]
    assert rows(shown)["one"]["Reward"] == "7"


def test_where_all_episodes_pay_alike_the_reward_is_that_of_the_latest_steps(service):
    device = Sender(service, fleet := service.fleet())
    for steps in (900, 990, 6, 4):
        device.send([0.0] * (steps - 1) + [1.0], ends=[steps - 1])
    shown = page(service, fleet)
    assert "Reward per step" in shown and rows(shown)["one"]["Reward"] == "0.003"


@pytest.mark.parametrize("kept_bytes", [2**20, 0], ids=["kept", "pruned"])
def test_after_a_rollback_nothing_that_it_undid_counts(service, monkeypatch, kept_bytes):
    monkeypatch.setattr(learning, "KEPT_BYTES", kept_bytes)
    fleet = service.fleet()
    one, two = (Sender(service, fleet, name, {**TABLE, "protocol": 2}) for name in ("one", "two"))
    one.send([1.0] * 3)
    service.settle()
    one.report(1, 1.0)
    for device in (one, two, two):
        device.send([-50.0] * 10)
        service.settle()
        device.report(bad := service.facts(fleet)["version"], -50.0)
    new = service.fleets.roll_back(fleet, 1)
    shown = page(service, fleet)
    assert f"from version {bad} to version 1, and saved that as version {new}. 30 steps" in text(
        shown
    )
    assert [(row["Steps"], row["Reward"]) for row in rows(shown).values()] == [
        ("3", "1"),
        ("0", ""),
    ]
    assert two.send([1.0] * 2)["delivered"] == 22 and two.caller(22)  # its receipts still hold
    service.settle()
    assert service.facts(fleet)["transitions"] == service.facts(fleet)["experience"] == 5
    assert service.fleets.forgetting(fleet, "two").lost == 0

    service.fleets.roll_back(fleet, bad)
    assert service.facts(fleet)["transitions"] == service.facts(fleet)["experience"] == 33
    service.fleets.forget(fleet, "two")
    service.settle()
    assert service.facts(fleet)["transitions"] == service.facts(fleet)["experience"]
    assert "to forget a device" in page(service, fleet)


def test_a_federated_fleet_has_curves_from_its_turns(service):
    device = Sender(service, fleet := service.fleet("federated"), "one", {**NETWORK, "protocol": 2})
    assert "no plot of rewards yet" in page(service, fleet)
    for reward in (1.0, 2.0):
        device.report(0, reward)
    assert rows(page(service, fleet))["one"].items() >= {"Reward": "1.5", "Version": "own"}.items()


def test_a_revoked_devices_backlog_is_not_awaited(service):
    crowd(service, fleet := service.fleet(), 3)
    service.fleets.revoke(fleet, "phone-2")
    assert service.facts(fleet)["backlog"] == 1


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"outcome": "promoted", "live": [2, 1, 3]}, "It beats its control, version 7. Its gain"),
        ({"outcome": "promoted", "live": [2, -0.1, 4]}, "not shown to beat its control, version 7"),
        ({"outcome": "promoted", "logs": [2, 1, 3]}, "The logs put its gain in reward at +2"),
        ({"live": [-1, -3, 1]}, "It is behind version 7, but that may be chance"),
        ({}, "Too few have reported to tell"),
        ({"outcome": "cancelled"}, "Version 8 is out. It went out without beating a control"),
    ],
)
def test_the_top_claims_only_what_the_interval_shows(service, row, words):
    fleet = service.fleet()
    with service.database.writing() as connection:
        changed = fleets.update().filter_by(name=fleet).values(promoted=8)
        id = connection.scalar(changed.returning(fleets.c.id))
        trial = {"fleet": id, "candidate": 8, "control": 7, "margin": 0.2, "started": time.time()}
        connection.execute(comparisons.insert().values(trial | row))
    assert words in text(page(service, fleet))


def test_names_stay_text_in_pages_links_and_queries(service):
    service.fleets.create(ODD, "shared")
    service.fleets.token(ODD, ODD)
    service.fleets.token(ODD, "another")
    found = page(service, ODD, find=ODD.swapcase())
    assert list(rows(found)) == [ODD] == list(rows(follow(service, found, "Steps")))
    assert list(rows(follow(service, found, "Show all"))) == [ODD, "another"]
    service.fleet()
    overview = status.page(service.database)
    assert ODD in text(overview) and "<img" not in found + overview


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.floats(-1e21, 1e21), min_size=1, max_size=3))
def test_a_scale_holds_its_values_under_a_few_distinct_labels(values):
    scale = curves.Scale.around(values)
    slack = 1e-6 * (scale.high - scale.low)
    assert scale.low - slack <= min(values) <= max(values) <= scale.high + slack
    assert 2 <= len(set(scale.labels)) == len(scale.labels) <= 7
    assert "nan" not in scale.points(np.zeros(len(values)), np.array(values))


def test_figures_have_no_exponent():
    assert [figure(each) for each in (12345.6, 99.99, -0.000012345)] == [
        "12,346",
        "100",
        "-0.0000123",
    ]


@pytest.fixture(scope="module")
def secure(service, tmp_path_factory):
    """A server over TLS, on a database of the same kind."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to make a certificate")
    cert, key = certificate(folder := tmp_path_factory.mktemp("tls"))
    database = service.database
    place = (
        folder / "cloud.db" if database.is_sqlite else database.engine.url.render_as_string(False)
    )
    with in_thread(place, (cert, key)) as server:
        trusted = ssl.create_default_context(cafile=cert)
        with httpx.Client(base_url=server.url, verify=trusted, trust_env=False) as server.http:
            server.viewer = server.fleets.viewer("operator")
            yield server


def test_every_refusal_of_the_page_is_a_page(secure, monkeypatch):
    def get(password, **query):
        reply = secure.http.get("/", params=query, auth=("me", password))
        assert reply.headers["Content-Type"].startswith("text/html")
        assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
        return reply

    def fail(*arguments):
        raise Unavailable("Cannot use secret.db")

    crowd(secure, fleet := secure.fleet(), 60, days=2)
    assert len(rows(get(secure.viewer, fleet=fleet, page=2, down="True").text)) == 10
    wrong = get("wrong", fleet=fleet)
    asked = secure.http.get("/"), wrong, get("wrong", again="")
    assert [each.status_code for each in asked] == [401] * 3
    assert [each.headers["WWW-Authenticate"].split()[0] for each in asked] == [
        "Basic",
        "Bearer",
        "Basic",
    ]
    assert "pocketrl fleet viewer NAME" in wrong.text and fleet not in wrong.text
    assert f"Did you mean {fleet!r}" in text(get(secure.viewer, fleet=fleet + "\0").text)
    for query in ({"sort": "token"}, {"page": "0"}, {"silence": "1e999"}, {"find": "x" * 201}):
        reply = get(secure.viewer, **query)
        assert reply.status_code == 422 and f"{next(iter(query))}: " in reply.text
    monkeypatch.setattr(status, "page", fail)
    away = get(secure.viewer)
    assert away.status_code == 503 and "secret" not in away.text


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_the_page_over_tls(secure, tmp_path):
    crowd(secure, fleet := secure.fleet(), 3, days=2)
    secure.fleets.token(fleet, ODD)

    def visit(password):
        address = secure.url.replace("//", f"//me:{password}@") + f"/?fleet={fleet}"
        return rendered(address, tmp_path, "--allow-insecure-localhost")

    if secure.database.is_sqlite:  # once is enough
        assert "pocketrl fleet viewer NAME" in visit("wrong")
    shown = visit(secure.viewer)
    assert list(rows(shown)) == ["phone-0", "phone-1", "phone-2", ODD] and "<img" not in shown
