"""Helpers for the browser tests."""

import contextlib
import signal
from pathlib import Path

import numpy as np

POLICIES_PATH = Path(__file__).with_name("policies.py")
TIMEOUT_MS = 60_000
BLUE = np.full((120, 160, 3), (0, 0, 200), np.uint8)


def find_part(page, name):
    return page.locator(f"main:not([hidden]) [data-part={name}]")


def find_tile(page, name):
    return page.locator(f"main:not([hidden]) [data-tile='{name}']")


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def open_view(page, name):
    page.get_by_role("link", name=name).click()


def fits_phone_width(page):
    page.set_viewport_size({"width": 360, "height": 700})
    return page.evaluate("document.documentElement.scrollWidth") <= 360


@contextlib.contextmanager
def suspend_bridge(bridge):
    bridge.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        bridge.send_signal(signal.SIGCONT)
