"""The Recordings view in Chromium."""

import pytest
from playwright.sync_api import expect

from holeshot.clients import Client, request
from tests.bridge.recording.flights import FORMAT_1_RECORDING
from tests.bridge.web_ui.browser import (
    BLUE,
    click_button,
    find_part,
    find_tile,
    fits_phone_width,
    open_view,
)


@pytest.fixture
def detail(page, bridge_directory):
    """The detail line of the golden recording, opened by a click."""
    (bridge_directory / "<b>golden.mcap").write_bytes(FORMAT_1_RECORDING.read_bytes())
    (bridge_directory / "cut.mcap").write_bytes(FORMAT_1_RECORDING.read_bytes()[:45_000])
    (bridge_directory / "junk.mcap").write_text("no recording")
    open_view(page, "Recordings")
    page.get_by_role("button", name="<b>golden").click()
    expect(find_part(page, "detail")).to_have_text("<b>golden.mcap · frame 1 · hover")
    return find_part(page, "detail")


def test_recording_is_scrubbed_stepped_and_played(page, detail):
    expect(find_tile(page, "ok")).to_have_text("40")
    scrub = page.get_by_label("Time", exact=True)
    scrub.click(position={"x": scrub.bounding_box()["width"] * 29.5 / 39, "y": 10})
    expect(detail).to_have_text("<b>golden.mcap · frame 30 · echo")
    page.keyboard.press("ArrowLeft")
    expect(detail).to_contain_text("frame 29 ")
    click_button(page, "Play")
    expect(detail).to_contain_text("frame 40 ")
    page.get_by_role("button", name="junk").click()
    expect(find_part(page, "status")).to_contain_text("junk.mcap is not MCAP")
    page.get_by_role("button", name="cut").click()
    expect(find_part(page, "banner")).to_contain_text("was cut off")
    assert fits_phone_width(page)


def test_space_plays_after_a_click_and_an_event_seeks_to_its_frame(page, detail):
    page.keyboard.press("Space")  # the list's button still has the focus
    expect(detail).to_contain_text("frame 40 ")
    find_part(page, "events").get_by_text("echo takes over").click()
    expect(detail).to_have_text("<b>golden.mcap · frame 21 · echo")
    page.reload()
    expect(detail).to_have_text("<b>golden.mcap · frame 21 · echo")


def test_growing_file_is_shown_whole_once_it_closes(page, tls_bridge):
    with Client(tls_bridge.url, name="growing", lockstep=True) as client:
        for index in range(20):
            client.step(BLUE, next_gate=index // 7)
        open_view(page, "Recordings")
        page.get_by_role("button", name="growing").click()
        expect(find_part(page, "banner")).to_contain_text("still being written")
        for _ in range(10):
            client.step(BLUE)
        request(tls_bridge.url, "record", flight=client.flight, stop=True)
    expect(find_tile(page, "ok")).to_have_text("30")
    expect(find_part(page, "banner")).to_be_hidden()
    find_part(page, "events").get_by_text("gate 2").click()
    expect(find_part(page, "detail")).to_contain_text("frame 15 ")
