"""The real server and the exported figures, in a real browser."""

import http.client
import itertools
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from conftest import HOSTILE
from playwright.sync_api import expect, sync_playwright

import privplat

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
PATIENCE = 60_000
CUT_OFF = """[...document.querySelectorAll('.pp-table, [data-testid=stMain]')]
    .filter(one => one.scrollWidth > one.clientWidth + 1).map(one => one.innerText.slice(0, 80))"""
WORDS = """[...document.querySelectorAll('svg text')]
    .filter(one => one.textContent && one.getAttribute('opacity') != '0')
    .map(one => [one.textContent, parseFloat(getComputedStyle(one).fontSize), one.getBoundingClientRect().toJSON()])"""
COLUMN_POINTS = 240


@pytest.fixture
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def port(filled):
    """The dashboard, started in a folder whose own settings it must not follow."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    Path(".streamlit").mkdir()
    Path(".streamlit/config.toml").write_text('[server]\naddress = "127.0.0.2"\nallowedHosts = ["*"]\n')
    command = [sys.executable, "-m", "privplat", "dashboard", "--store", filled, "--port", str(port)]
    with subprocess.Popen(command) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            yield port
        finally:
            server.kill()


def answer(port, path, host, origin=None):
    """The status of a request to our own server that gives these names."""
    connection = http.client.HTTPConnection("127.0.0.1", port)
    headers = {"Host": f"{host}:{port}", "Origin": origin or f"http://{host}:{port}"}
    if path.endswith("stream"):
        headers |= {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
        headers |= {"Sec-WebSocket-Key": "A" * 22 + "=="}
    connection.request("GET", path, headers=headers)
    return connection.getresponse().status


def test_from_the_frontier_to_a_defense_a_download_and_a_shared_link(browser, port, filled):
    for path, status in (("/_stcore/stream", 101), ("/", 200), ("/_stcore/health", 200)):
        assert [answer(port, path, host) for host in ("localhost", "rebound.invalid")] == [status, 403]
        assert answer(port, path, "localhost", origin="http://localhost:1") == 403
    expect.set_options(timeout=PATIENCE)
    context, strays = browser.new_context(viewport={"width": 1280, "height": 1100}), []
    context.set_default_timeout(PATIENCE)
    own = (f"http://127.0.0.1:{port}/", "file://")
    context.route(lambda url: not url.startswith(own), lambda route: (strays.append(route.request.url), route.abort()))
    context.on("dialog", lambda dialog: (strays.append("a script ran"), dialog.dismiss()))
    page = context.new_page()

    page.goto(f"http://127.0.0.1:{port}/")
    expect(page.get_by_text(privplat.conclusions(filled)[0]["headline"])).to_be_visible()
    page.get_by_text("Frontier", exact=True).click()
    page.get_by_text("The papers'", exact=True).click()
    expect(page.get_by_text("against the papers' attackers")).to_be_visible()
    page.get_by_text("Strongest", exact=True).click()
    expect(page.get_by_text("against the strongest attackers")).to_be_visible()
    page.locator('path[aria-label*="defense: thumb:side=1;"]').click()
    expect(page.locator(".pp-gallery img").first).to_be_visible()
    assert parse_qs(urlsplit(page.url).query)["defense"] == ["thumb:side=1"]
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").first.click()
    assert Path(download.value.path()).read_text().splitlines()[1].startswith("thumb:side=1,pixels (hidden),")
    table = urlsplit(download.value.url).path
    assert [answer(port, table, host) for host in ("localhost", "rebound.invalid")] == [200, 403]

    shared = context.new_page()
    shared.goto(page.url)
    for before in (
        "against the strongest attackers",
        "against the papers' attackers",
        "against the strongest",
        "Not tested",
    ):
        page.go_back()
        expect(page.get_by_text(before)).to_be_visible()
    expect(shared.get_by_text("privplat run --defense thumb:side=1")).to_be_attached()
    setting = privplat.summary(filled)["setting"][0][:12]
    for name, chart in (("matrix", "Leakage of =<img"), ("defense", "confusion: released")):
        shared.goto(f"http://127.0.0.1:{port}/?page={name}&data={setting}")
        expect(shared.get_by_role("cell", name=f"{HOSTILE} (hidden)")).to_be_visible()
        expect(shared.locator("svg").get_by_text(chart)).to_be_attached()
        assert shared.evaluate(CUT_OFF) == []
    assert not strays and not shared.locator('img[src="x"], [data-testid="stException"]').count()


def test_an_exported_figure_is_legible_in_a_column_with_no_label_cut_or_overlapping(browser, filled):
    page = browser.new_page()
    for figure in (file for file in privplat.report("r.html", filled, export="out") if file.suffix == ".svg"):
        page.set_content(figure.read_text())
        frame, words = page.locator("svg").bounding_box(), page.evaluate(WORDS)
        for text, size, box in words:
            assert size * COLUMN_POINTS / frame["width"] >= 6.5, (figure.name, text)
            assert frame["x"] <= box["left"] and box["right"] <= frame["x"] + frame["width"], (figure.name, text)
            assert frame["y"] <= box["top"] and box["bottom"] <= frame["y"] + frame["height"], (figure.name, text)
        for (first, _, a), (second, _, b) in itertools.combinations(words, 2):
            across = min(a["right"], b["right"]) - max(a["left"], b["left"])
            assert across < 1 or min(a["bottom"], b["bottom"]) - max(a["top"], b["top"]) < 2, (
                figure.name,
                first,
                second,
            )
