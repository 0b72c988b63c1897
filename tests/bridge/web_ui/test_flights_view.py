"""The Flights view in Chromium."""

import contextlib
import json
import re
import threading

import numpy as np
import onnx.parser
import pytest
from playwright.sync_api import expect

from holeshot.bridge.launcher import launch_bridge
from holeshot.clients import Client, request
from holeshot.protocol import Course, Gate, Odometry
from tests.bridge.recording.flights import HOSTILE_TEXT, run_command, run_replay
from tests.bridge.web_ui.browser import (
    BLUE,
    POLICIES_PATH,
    click_button,
    find_part,
    find_tile,
    fits_phone_width,
    open_view,
    suspend_bridge,
)
from tests.support.waiting import wait_until

CONSTANT_MODEL = """
<ir_version: 9, opset_import: ["": 17]>
constant (float[1, 3, 90, 160] image) => (float[4] sticks)
<float zero = {0}, float[4] bias = {0, 0, 0.25, 0}> {
    mean = ReduceMean<keepdims = 0>(image)
    nothing = Mul(mean, zero)
    sticks = Add(nothing, bias)
}
"""
TWO_GATES = Course((Gate((5, 0, 2), 0), Gate((10, 0, 2), 0)), laps=2)


@contextlib.contextmanager
def run_flight(bridge, name):
    """Fly in a thread, and yield the growing list of replies."""
    stop_event = threading.Event()
    replies = []

    def send_frames():
        while not stop_event.wait(0.05):
            odometry = Odometry(
                (len(replies) / 10, 0.0, 1.5), (3.0, 4.0, 0.0), (0.0, 0.0, 0.0, 1.0)
            )
            replies.append(client.step(BLUE, odometry=odometry, next_gate=len(replies) // 5))

    with Client(bridge.url, name=name, encoding="raw") as client:
        (thread := threading.Thread(target=send_frames)).start()
        try:
            yield replies
        finally:
            stop_event.set()
            thread.join()


def get_camera_pixel(page, x, y):
    """Return the displayed colour at this pixel of a 160x120 frame."""
    return find_part(page, "camera").evaluate(
        """(canvas, [x, y]) => {
            const zoom = Math.min(canvas.width / 160, canvas.height / 120);
            const at = [canvas.width / 2 + (x - 80) * zoom, canvas.height / 2 + (y - 60) * zoom];
            return [...canvas.getContext("2d").getImageData(...at, 1, 1).data].slice(0, 3);
        }""",
        [x, y],
    )


def test_flight_is_shown_shadowed_swapped_and_recorded(page, tls_bridge, bridge_directory):
    with run_flight(tls_bridge, HOSTILE_TEXT) as replies:
        expect(find_part(page, "title")).to_have_text(HOSTILE_TEXT)
        expect(find_tile(page, "speed")).to_have_text("5.0")
        expect(find_part(page, "budget")).to_have_text("budget 5000.0 ms")
        expect(find_part(page, "events")).to_contain_text("gate 1 in ")
        assert get_camera_pixel(page, 20, 60) == pytest.approx([0, 0, 200], abs=4)
        assert get_camera_pixel(page, 80, 40)[1] > 150  # the gate's top edge
        page.get_by_role("button", name="Stop ·").click()
        expect(page.get_by_role("alert")).to_contain_text("Saved")
        click_button(page, "Record")
        expect(page.get_by_role("alert")).to_contain_text("Recording to")
        page.get_by_label("Policy", exact=True).select_option("echo")
        click_button(page, "Shadow")
        expect(find_part(page, "detail")).to_contain_text("shadow echo")
        assert replies[-1].policy == "detector"
        click_button(page, "Swap")
        expect(find_part(page, "events")).to_contain_text("echo takes over")
        wait_until(lambda: replies[-1].policy == "echo")
        assert fits_phone_width(page)
    expect(find_part(page, "title")).to_have_text(f"{HOSTILE_TEXT} (ended)")
    expect(find_tile(page, "ok")).to_have_text(str(len(replies)))
    first, second = sorted(
        bridge_directory.glob("*onerror*.mcap"), key=lambda path: path.stat().st_mtime
    )
    assert run_replay(first, f"--policy=detector={POLICIES_PATH}:FixedDetection")["differing"] == 0
    assert run_replay(second, "--policy=hover")["recorded"] == ["detector", "echo"]


def test_outcome_matches_race_json_live_and_recorded(page, tls_bridge, tmp_path):
    (track := tmp_path / "sprint.toml").write_text(
        "laps = 1\n[[gates]]\nposition = [4, 0, 1.5]\nsize = 1.5\n"
    )
    open_view(page, "Tracks")
    arguments = "race", f"--bridge={tls_bridge.url}", f"--track={track}", "--lockstep", "--json"
    result = json.loads(run_command(*arguments, "--policy=corners").stdout)
    [lap_s] = result["lap_times_s"]
    for view in "Flights", "Recordings":
        open_view(page, view)
        outcome = find_part(page, "outcome")
        expect(outcome).to_contain_text(
            f"1 of 1 gates · laps {lap_s:.2f} s · 0 of {result['frames']} frames late"
        )
        expect(outcome).to_contain_text(f"Finished in {result['time_s']:.2f} s")
        expect(find_part(page, "events")).to_contain_text(f"gate 1 in {lap_s:.2f} s")
        expect(find_tile(page, "ok")).to_have_text(str(result["frames"]))
    open_view(page, "Flights")
    expect(find_part(page, "title")).to_have_text("sprint (finished)")
    expect(find_tile(page, "last lap")).to_have_text(f"{lap_s:.2f}")
    expect(find_tile(page, "gates passed")).to_have_text("1")


def test_laps_use_capture_time_and_survive_a_reload(page, tls_bridge):
    with Client(tls_bridge.url, name="slow simulator", course=TWO_GATES) as client:
        for index in range(4):
            client.step(BLUE, captured_s=100 + 3.5 * index, next_gate=index)
        page.reload()
        expect(find_tile(page, "last lap")).to_have_text("7.00")
        expect(find_part(page, "events")).to_contain_text("gate 2 in 3.50 s")
        crash = {"finished": False, "gates_passed": 3, "gates_total": 4, "reason": "hit gate 2"}
        request(tls_bridge.url, "result", flight=client.flight, **crash)
    expect(find_part(page, "title")).to_have_text("slow simulator (did not finish)")
    expect(find_part(page, "outcome")).to_have_text("Did not finish: hit gate 2 · 3 of 4 gates")
    open_view(page, "Recordings")
    expect(find_part(page, "events")).to_contain_text("lap 1 in 7.00 s")
    expect(find_part(page, "clock")).to_contain_text("/ 10.50 s")


def test_selected_flight_stays_after_it_ends(page, tls_bridge):
    title = find_part(page, "title")
    with Client(tls_bridge.url, name="older") as older:
        expect(title).to_have_text("older")
        with Client(tls_bridge.url, name="newer"):
            expect(title).to_have_text("newer")
            page.get_by_role("button", name="older").click()
            older.close()
            expect(title).to_have_text("older (ended)")
            expect(find_part(page, "record")).to_be_disabled()
            page.reload()
            expect(title).to_have_text("older (ended)")
            click_button(page, "Follow newest")
            expect(title).to_have_text("newer")


def test_loss_of_contact_is_shown_within_2_s(blank_page, tmp_path):
    page = blank_page
    page.set_viewport_size({"width": 360, "height": 700})
    warning = page.get_by_text("No contact with the bridge.")
    with launch_bridge("--policy=hover", f"--state={tmp_path}") as bridge:
        page.clock.install()
        page.goto(bridge.page_url)
        expect(page.get_by_text("No flight is in the air")).to_be_visible()
        with Client(bridge.url):
            expect(find_part(page, "title")).to_have_text("Flight 1")
            expect(find_part(page, "record")).to_be_enabled()
            with suspend_bridge(bridge):
                page.wait_for_timeout(100)  # for responses that were already sent
                page.clock.run_for(1900)
                assert warning.is_visible()
                expect(find_part(page, "record")).to_be_disabled()
                expect(find_part(page, "list")).to_contain_text("no contact")
            expect(warning).to_be_hidden()
    expect(warning).to_be_in_viewport()


def test_slow_swap_is_shown_also_after_a_reload(page, tls_bridge, tmp_path):
    with Client(tls_bridge.url, name=str(ready := tmp_path / "ready")):
        expect(find_part(page, "title")).to_have_text(str(ready))
        page.get_by_label("Policy", exact=True).select_option("gated")
        click_button(page, "Swap")
        expect(find_part(page, "banner")).to_contain_text("Loading gated")
        page.reload()
        expect(find_part(page, "banner")).to_contain_text("Loading gated")
        ready.touch()
        expect(find_part(page, "detail")).to_have_text("Flown by gated")
        expect(find_part(page, "banner")).to_be_hidden()


def test_recovered_shadow_shows_its_difference_by_axis(page, tls_bridge):
    def step_until(image, condition):
        wait_until(lambda: client.step(image) and condition(page.locator("#flights").inner_text()))

    with Client(tls_bridge.url, name="shadowed", lockstep=True) as client:
        client.shadow("flaky")
        step_until(BLUE[..., ::-1].copy(), lambda text: "The shadow failed" in text)
        step_until(BLUE, lambda text: "The shadow failed" not in text and "difference" in text)
        expect(find_part(page, "shadowTable")).to_contain_text(
            re.compile(r"pitch0\.2500\.250stick")
        )


def test_scalars_and_extra_images_are_shown_live_and_recorded(page, tls_bridge):
    arrays = {"images": {"down": BLUE}, "depth_m": np.full((6, 8), 5, np.float32)}
    with Client(tls_bridge.url, name="extras", lockstep=True) as client:
        expect(find_part(page, "title")).to_have_text("extras")
        for _ in range(3):
            client.step(BLUE, **arrays)
    for view, value in ("Flights", "0.75"), ("Recordings", "0.25"):
        open_view(page, view)
        extras = find_part(page, "extras")
        expect(extras.get_by_role("heading", name="<b>value")).to_have_text(f"<b>value{value}")
        expect(extras.get_by_role("img", name="Camera down")).to_be_visible()
        centre = extras.get_by_role("img", name="Depth").evaluate(
            "c => c.getContext('2d').getImageData(c.width / 2, c.height / 2, 1, 1).data[0]"
        )
        assert centre == pytest.approx(127, abs=3)


def test_link_statistics_are_shown(page, tls_bridge):
    with run_flight(tls_bridge, "linked"):
        expect(find_part(page, "title")).to_have_text("linked")
        expected = re.compile(r"Link: tls, raw.* jitter [\d.]+ ms · [\d.]+ Mbit/s")
        expect(find_part(page, "link")).to_have_text(expected)


def test_outcome_reaches_another_view_before_the_bridge_stops(blank_page, tmp_path):
    page = blank_page
    with (
        launch_bridge("--policy=hover", f"--state={tmp_path}") as bridge,
        Client(bridge.url, name="short", lockstep=True) as client,
    ):
        page.goto(bridge.page_url)
        expect(find_part(page, "title")).to_have_text("short")
        open_view(page, "Recordings")
        expect(find_part(page, "directory")).to_contain_text("The bridge keeps them")
        for _ in range(5):
            client.step(BLUE)
        client.report_result(finished=True, gates_passed=2, gates_total=2, time_s=1.5)
    open_view(page, "Flights")
    expect(find_part(page, "title")).to_have_text("short (finished)")
    expect(find_part(page, "outcome")).to_have_text("Finished in 1.50 s · 2 of 2 gates")
    expect(find_tile(page, "ok")).to_have_text("5")


def test_uploaded_model_is_loaded_and_flies(page, tls_bridge, tmp_path):
    model = onnx.parser.parse_model(CONSTANT_MODEL)
    model.doc_string = "padding that takes several chunks " * 10_000
    onnx.save(model, tmp_path / "my actor.onnx")
    (tmp_path / "junk.onnx").write_text("not a model")
    with Client(tls_bridge.url, name="upload", lockstep=True) as client:
        expect(find_part(page, "title")).to_have_text("upload")
        click_button(page, "Load model")
        find_part(page, "modelFiles").set_input_files(tmp_path / "junk.onnx")
        click_button(page, "Load")
        expect(find_part(page, "modelStatus")).to_contain_text("junk.onnx")
        find_part(page, "modelFiles").set_input_files(tmp_path / "my actor.onnx")
        click_button(page, "Load")
        expect(page.get_by_role("alert")).to_contain_text("my-actor is loaded")
        click_button(page, "Swap")
        expect(find_part(page, "detail")).to_contain_text("Flown by my-actor")
        assert client.step(BLUE).control.values == (0, 0, 0.25, 0)
