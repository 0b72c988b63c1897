"""The example clients: a simulator in Python, and a page in a real browser."""

import functools
import http.server
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from holeshot.bridge.launcher import launch_bridge

ROOT = Path(__file__).parents[2]
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


def test_own_simulator_example_runs(bridge):
    output = subprocess.check_output(
        [sys.executable, ROOT / "examples/own_simulator.py", bridge.url]
    )
    assert re.fullmatch(rb"12[01] frames, \d+ late; drove -?[\d.]+ m\n", output)


@pytest.fixture
def site():
    handler = functools.partial(
        http.server.SimpleHTTPRequestHandler, directory=ROOT / "examples/browser"
    )
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium: apt install chromium")
def test_browser_client_fails_safe_and_reconnects(site):
    from playwright.sync_api import expect, sync_playwright

    policy = f"--policy=colour={ROOT / 'tests/support/probe_policies.py'}:PixelProbe"
    with (
        launch_bridge(policy, f"--allow-origin={site}", "--budget-ms=1000") as bridge,
        sync_playwright() as playwright,
    ):
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(site)
        expect_output = functools.partial(
            expect(page.locator("output")).to_contain_text, timeout=60_000
        )
        page.fill("[name=bridge]", bridge.ws_url)
        page.fill("[name=policy]", "<b>nonesuch")
        page.click("button")
        expect_output("there is no policy '<b>nonesuch'")
        page.fill("[name=policy]", "")
        page.click("button")
        expect_output(ok_text := "ok sticks 0.20 0.40 0.80 0.20")
        bridge.send_signal(signal.SIGSTOP)
        try:
            expect_output(re.compile("failsafe sticks 0.00 0.00 0.00 0.00.*no reply within 1 s"))
        finally:
            bridge.send_signal(signal.SIGCONT)
        expect_output(ok_text)
    assert not errors
