"""Chromium, and a bridge that requires TLS and a token."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from holeshot.bridge.launcher import launch_bridge
from tests.bridge.recording.flights import ECHO_OPTION
from tests.bridge.web_ui.browser import POLICIES_PATH, TIMEOUT_MS

expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="session")
def bridge_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("web_ui")


@pytest.fixture(scope="session")
def tls_bridge(bridge_directory):
    policies = {"detector": "FixedDetection", "gated": "GatedStart", "flaky": "FailsOnRed"}
    with launch_bridge(
        *(f"--policy={name}={POLICIES_PATH}:{class_name}" for name, class_name in policies.items()),
        *(ECHO_OPTION, "--budget-ms=5000", "--tls"),
        *(f"--state={bridge_directory / 'state'}", f"--record={bridge_directory}"),
    ) as bridge:
        yield bridge


@pytest.fixture(scope="module")  # Playwright's event loop must end before any asyncio test
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs Chromium: apt install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def blank_page(browser):
    """A tab that fails its test on any script error."""
    errors = []
    with browser.new_context(ignore_https_errors=True) as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.on("weberror", lambda error: errors.append(error.error))
        yield context.new_page()
    assert errors == []


@pytest.fixture
def page(blank_page, tls_bridge, bridge_directory):
    """The web UI. It must log no error, and request nothing but its own URL."""
    shutil.rmtree(bridge_directory / "state/drafts", ignore_errors=True)
    errors = []
    urls = set()
    blank_page.on("console", lambda line: line.type == "error" and errors.append(line.text))
    blank_page.on("request", lambda request: urls.add(request.url))
    blank_page.goto(tls_bridge.page_url)
    yield blank_page
    assert (errors, urls, blank_page.title()) == ([], {tls_bridge.page_url}, "holeshot")
