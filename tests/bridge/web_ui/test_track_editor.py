"""The track editor in Chromium."""

import json
import math
import tomllib
from urllib.parse import urlencode

import numpy as np
import pytest
from playwright.sync_api import expect

from holeshot.bridge.launcher import launch_bridge
from holeshot.bridge.web_ui.editor import read_track_text
from holeshot.evaluation.races import validate_race
from holeshot.simulators.race import Rules
from holeshot.simulators.tracks import format_track, load_track
from tests.bridge.recording.flights import HOSTILE_TEXT, run_command
from tests.bridge.web_ui.browser import (
    click_button,
    find_part,
    fits_phone_width,
    open_view,
    suspend_bridge,
)
from tests.support.waiting import wait_until


@pytest.fixture
def state(page):
    """The status line of a blank editor."""
    open_view(page, "Tracks")
    expect(find_part(page, "state")).to_have_text("Nothing is drawn yet.")
    return find_part(page, "state")


def save_track(page, directory):
    with page.expect_download() as download:
        click_button(page, "Save as TOML")
    download.value.save_as(path := directory / download.value.suggested_filename)
    validate_race(track := load_track(path), Rules())
    return path, track


def get_draft(page):
    return page.evaluate("views.tracks.draft")


def get_gate_positions(page):
    return [gate["position"][:2] for gate in get_draft(page)["gates"]]


def drag(page, *points_m):
    """Press at the first point and release at the last. One point is a click."""
    box = page.get_by_label("The track from above").bounding_box()
    for index, point_m in enumerate(points_m):
        x, y = page.evaluate(f"views.tracks.editorCanvas.mapView.toPixel({json.dumps(point_m)})")
        page.mouse.move(box["x"] + x, box["y"] + y)
        if not index:
            page.mouse.down()
    page.mouse.up()


def fill_field(page, label, value):
    page.get_by_label(label, exact=True).fill(str(value))


def open_file(page, path, data):
    path.write_bytes(data)
    find_part(page, "file").set_input_files(path)


def test_gates_are_saved_as_a_valid_track(page, state, tmp_path):
    drag(page, (0, -4), (3, -4))
    drag(page, (5, 0), (5, 3))
    drag(page, (-5, 4))
    click_button(page, "Undo")
    drag(page, (5.7, 0), (6.7, 1))  # by the end of its bar
    fill_field(page, "height, m", 2.5)
    fill_field(page, "Name", HOSTILE_TEXT)
    expect(state).to_contain_text("Ready to fly: 2 gates")
    expect(find_part(page, "preview")).to_have_attribute("data-drawn", "true")
    path, track = save_track(page, tmp_path)
    assert (track.name, path.name) == (
        HOSTILE_TEXT,
        "1-1-img-src-x-onerror-document-title-1-a.toml",
    )
    assert [gate.position_m for gate in track.gates] == [(0, -4, 1.5), (6, 1, 2.5)]
    assert [math.degrees(gate.yaw_rad) for gate in track.gates] == [0, 90]
    assert fits_phone_width(page)


def test_gate_shapes_are_saved(page, state, tmp_path):
    drag(page, (-2, -4))
    fill_field(page, "vertical size, m", 1)
    fill_field(page, "roll, °", 30)
    drag(page, (4, 0))
    page.get_by_label("shape").select_option("round")
    fill_field(page, "height, m", 3)
    fill_field(page, "pitch, °", 90)
    drag(page, (-2, 4))
    page.get_by_label("shape").select_option("waypoint")
    expect(state).to_contain_text("Ready to fly: 3 gates")
    rectangle, dive, waypoint = save_track(page, tmp_path)[1].gates
    assert (rectangle.half_size_m, rectangle.roll_rad) == ((0.75, 0.5), pytest.approx(math.pi / 6))
    assert (dive.shape, dive.pitch_rad, waypoint.shape) == ("round", math.pi / 2, "waypoint")


def test_sketch_is_saved_as_a_stadium_track(page, state, tmp_path):
    click_button(page, "New from a sketch")
    drag(page, *((40 * math.cos(a), 25 * math.sin(a)) for a in np.linspace(0, 6.5, 40)))
    expect(state).to_contain_text("Ready to fly: 6 gates")
    _, track = save_track(page, tmp_path)
    assert track.environment == "stadium"
    assert all(math.hypot(x / 40, y / 25) == pytest.approx(1, abs=0.02) for x, y in track.path)


def test_clicked_points_keep_their_order(page, state):
    figure_of_eight = [(-40, -20), (-15, -10), (15, 10), (40, 20), (40, -20), (15, -10), (-15, 10)]
    click_button(page, "New from a sketch")
    for point in figure_of_eight:
        drag(page, point)
    assert np.abs(np.subtract(get_draft(page)["path"], figure_of_eight)).max() < 0.3


def test_tracks_open_from_url_list_and_file(page, tls_bridge, state, tmp_path):
    split_s = format_track(load_track("split-s"))
    page.goto(f"{tls_bridge.page_url}#tracks?{urlencode({'toml': split_s})}")
    expect(state).to_contain_text("19 gates")
    assert save_track(page, tmp_path)[0].read_text() == split_s
    drag(page, (9.2, 6.6), (10, 5))
    gates = tomllib.loads(save_track(page, tmp_path)[0].read_text())["gates"]
    assert [n for n, gate in enumerate(gates, 1) if gate["position"] == [10, 5, 1]] == [2, 9, 16]
    page.get_by_label("Built-in track").select_option("circle")
    expect(state).to_contain_text("6 gates")
    open_file(page, tmp_path / "bad.toml", b"[[gates]]\nyaw_deg = 0\n")
    expect(page.get_by_role("alert")).to_contain_text("bad.toml: gate 1 has no position")
    open_file(page, tmp_path / "one.TOML", b"\xef\xbb\xbf[[gates]]\r\nposition = [5, 0, 2]\r\n")
    expect(page.get_by_label("Name", exact=True)).to_have_value("one")


def test_dropped_gate_separates_and_repeated_gate_offers_a_choice(page, state):
    drag(page, (0, -4))
    drag(page, (5, 0))
    drag(page, (5, 0), (0, -4))
    drag(page, (0, -4), (4, 2))
    assert get_gate_positions(page) == [[0, -4], [4, 2]]
    click_button(page, "Repeat")
    click_button(page, "Repeat")
    click_button(page, "Delete")
    click_button(page, "Delete only gate 4")
    assert get_gate_positions(page) == [[0, -4], [4, 2], [4, 2]]
    page.get_by_label("Selection").select_option("Gate 2")
    click_button(page, "Delete")
    click_button(page, "Delete all 2 passes")
    assert get_gate_positions(page) == [[0, -4]]


def test_intersecting_and_buried_gates_are_errors_as_in_track_check(page, state, tmp_path):
    drag(page, (0, -4), (3, -4))
    drag(page, (5, 0), (5, 3))
    fill_field(page, "height, m", 0.25)
    expect(state).to_contain_text("ground")
    expect(find_part(page, "save")).to_be_disabled()
    for label, value in ("height, m", 1.5), ("x, m", 0.2), ("y, m", -3.5):
        fill_field(page, label, value)
    expect(state).to_contain_text("intersect")
    text = "[[gates]]\nposition = [0, 0, 0.25]\nsize = 1.5\n"
    (tmp_path / "buried.toml").write_text(text)
    assert run_command("track", "check", tmp_path / "buried.toml").exit_code == 2


def test_draft_survives_a_second_tab_an_outage_and_a_restart(blank_page, tmp_path):
    page = blank_page
    state = find_part(page, "state")
    drafts = find_part(page, "drafts").locator("option")
    with launch_bridge("--policy=hover", f"--state={tmp_path}") as bridge:
        page.goto(f"{bridge.page_url}#tracks")
        expect(state).to_have_text("Nothing is drawn yet.")
        drag(page, (0, -4))
        expect(drafts).to_have_count(2)
        second_tab = page.context.new_page()
        second_tab.goto(f"{bridge.page_url}#tracks")
        expect(find_part(second_tab, "state")).to_contain_text("1 gates")
        second_tab.get_by_label("Built-in track").select_option("circle")
        expect(find_part(second_tab, "drafts")).to_contain_text("circle")
        second_tab.close()
        page.reload()
        expect(state).to_contain_text("Ready to fly: 1 gates")
        with suspend_bridge(bridge):
            drag(page, (5, 0))
            expect(state).to_contain_text("no contact with the bridge")
            expect(find_part(page, "save")).to_be_disabled()
        expect(state).to_contain_text("Ready to fly: 2 gates")
        wait_until(
            lambda: any(
                '"id": 2' in path.read_text() and "my-track" in path.read_text()
                for path in tmp_path.glob("drafts/*.json")
            )
        )
    with launch_bridge("--policy=hover", f"--state={tmp_path}") as restarted:
        page.goto(f"{restarted.page_url}#tracks")
        expect(state).to_contain_text("Ready to fly: 2 gates")
        expect(drafts).to_have_count(3)


@pytest.mark.parametrize("bad_point", ["[400.0, 0.0]", '["far", 0.0]'])
def test_stadium_file_with_a_bad_point_opens_for_repair(page, state, tmp_path, bad_point):
    text = f"path = [[0, -25], {bad_point}, [0, 25], [-40, 0]]"
    open_file(page, tmp_path / "oval.toml", text.encode())
    assert read_track_text(str(tmp_path / "oval.toml")) == text  # for `track edit`
    expect(page.get_by_label("Name", exact=True)).to_have_value("oval")
    expect(state).to_have_class("state late")
    page.get_by_label("Selection").select_option("Point 2")
    fill_field(page, "x, m", 40)
    expect(state).to_contain_text("Ready to fly")


def test_track_is_built_with_the_keyboard_alone(page, state):
    page.get_by_role("button", name="Fit").focus()
    for key in "Tab", "Enter", "Enter", "Shift+ArrowUp", "ArrowLeft", "[":
        page.keyboard.press(key)
    expect(state).to_contain_text("Ready to fly: 2 gates")
    draft = get_draft(page)
    assert (get_gate_positions(page), draft["gates"][1]["yaw_deg"]) == ([[-1, -4], [3.9, -3]], 5)
    for key in "p", "Delete", "Control+z", "Control+z":
        page.keyboard.press(key)
    assert get_draft(page)["gates"][1]["yaw_deg"] == 0
    page.keyboard.press("Control+Shift+z")
    assert get_draft(page) == draft
