import functools
import json
import os
import signal
import subprocess
import sys
import tomllib
import urllib.request
from urllib.parse import parse_qs, urlsplit

import cv2
import pytest

from holeshot.protocol import InputError
from holeshot.simulators.tracks import format_track, list_track_names, load_track
from tests.bridge.recording.flights import HOSTILE_TEXT, run_command


def test_list_prints_builtin_tracks_and_lengths():
    listed = {
        t["name"]: t
        for t in map(json.loads, run_command("track", "list", "--json").stdout.splitlines())
    }
    assert list(listed) == list_track_names()
    assert listed["circle"]["length_m"] == pytest.approx(6 * (5**2 + 0.5**2) ** 0.5, abs=0.05)


def test_check_reports_each_error_and_continues(tmp_path):
    (tmp_path / "low.toml").write_text("[[gates]]\nposition = [5, 0, 0]\n")
    result = run_command("track", "check", tmp_path / "low.toml", "nowhere", "eight")
    assert result.exit_code == 2 and result.stdout.startswith("eight can be flown: 6 gates")
    assert "under the ground" in result.stderr and "no track or file 'nowhere'" in result.stderr
    assert run_command("track", "check", "stadium-3").exit_code == 0


def test_convert_round_trips_and_never_overwrites(tmp_path):
    run_command("track", "convert", "split-s", output_path := tmp_path / "copy.toml")
    assert output_path.read_text() == run_command("track", "convert", output_path).stdout
    assert load_track(output_path) == load_track("split-s")
    with pytest.raises(InputError, match="never overwritten"):
        run_command("track", "convert", "circle", output_path)


def test_draw_escapes_track_name(tmp_path):
    path = "path = [[-40, -20], [40, -20], [40, 20], [-40, 20]]"
    (tmp_path / "hostile.toml").write_text(f"name = {json.dumps(HOSTILE_TEXT)}\n{path}\n")
    run_command("track", "draw", tmp_path / "hostile.toml", tmp_path / "oval.png")
    cones = (cv2.imread(str(tmp_path / "oval.png")) == (26, 122, 255)).all(axis=2)
    assert cones.sum() > 1000
    run_command("track", "draw", tmp_path / "hostile.toml", tmp_path / "oval.svg")
    assert "<img" not in (tmp_path / "oval.svg").read_text()


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_edit_serves_track_until_interrupted():
    command = [sys.executable, "-m", "holeshot.cli.main", "track", "edit", "eight", "--no-browser"]
    # A test run in a shell's background inherits an ignored SIGINT.
    enable_sigint = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, preexec_fn=enable_sigint
    ) as editor:
        try:
            address = editor.stdout.readline().split()[-1]
            assert b"Save as TOML" in urllib.request.urlopen(address).read()
        finally:
            editor.send_signal(signal.SIGINT)
    query = parse_qs(urlsplit(address).fragment.removeprefix("tracks?"))
    assert query == {"toml": [format_track(load_track("eight"))]} and editor.returncode == 0


def test_convert_prints_utf_8_in_any_locale(tmp_path):
    path = tmp_path / "hall.toml"
    path.write_text('name = "Süd 北"\n[[gates]]\nposition = [6, 0, 1.5]\n', encoding="utf-8")
    command = [sys.executable, "-m", "holeshot.cli.main", "track", "convert", path]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert tomllib.loads(output.decode())["name"] == "Süd 北"
