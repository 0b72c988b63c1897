import math

import numpy as np
import pytest

from holeshot.protocol import InputError
from holeshot.simulators.builtin.stadium.layout import get_centerline
from holeshot.training.sticks import evaluation
from holeshot.training.sticks.evaluation import (
    EpisodeConfig,
    EpisodeSpec,
    load_stadium_track,
    run_episode,
    run_episodes,
)
from holeshot.training.sticks.pilots import FULL_STICK_MPS2, get_drag_per_s

ONE_LAP = EpisodeConfig(laps=1)


def test_pilot_lap_times_follow_skill():
    novice, intermediate, expert = (
        run_episode(EpisodeSpec(name, "stadium-3", 0, ONE_LAP))
        for name in ("novice", "intermediate", "expert")
    )
    assert intermediate["finished"] and expert["finished"]
    assert novice["time_s"] > intermediate["time_s"] > 1.5 * expert["time_s"]
    assert expert["top_speed_mps"] > 100 / 3.6


def compute_min_lap_s(line):
    """Return the lap time of a lag-free point mass on the centerline at full stick."""
    curvatures = np.abs(line.curvatures) + 1e-9
    speeds = np.sqrt(FULL_STICK_MPS2 / curvatures).clip(max=50).tolist()
    for direction in 1, -1:
        for index in [*range(len(speeds))][::direction] * 2:
            previous_speed = speeds[(index - direction) % len(speeds)]
            acceleration = (
                FULL_STICK_MPS2
                - direction * get_drag_per_s(previous_speed, FULL_STICK_MPS2) * previous_speed
            )
            speeds[index] = min(
                speeds[index], math.sqrt(previous_speed**2 + 2 * acceleration * line.step_m)
            )
    return sum(line.step_m / speed for speed in speeds)


@pytest.mark.parametrize("name", ["stadium-2", "stadium-7"])
def test_expert_lap_is_within_12_percent_of_limit(name):
    lap_s = run_episode(EpisodeSpec("expert", name))["lap_times_s"][1]
    assert lap_s < 1.12 * compute_min_lap_s(get_centerline(load_stadium_track(name).path))


def test_large_delay_fails_episode():
    result = run_episode(EpisodeSpec("expert", "stadium-7", 0, EpisodeConfig(delay_frames=40)))
    assert result["gates_passed"] < result["gates_total"] / 2
    assert not result["finished"] and result["reason"]


def test_evaluation_resumes_from_results_file(tmp_path, monkeypatch):
    episodes = [
        EpisodeSpec("expert", "drawn-4", seed, EpisodeConfig(off_line=True)) for seed in range(3)
    ]
    results_path = tmp_path / "results.jsonl"
    executed = []
    first = list(run_episodes(episodes[:2], results_path=results_path))
    monkeypatch.setattr(
        evaluation, "run_episode", lambda episode: executed.append(episode) or run_episode(episode)
    )
    assert list(run_episodes(episodes, results_path=results_path))[:2] == first
    assert executed == episodes[2:] and len(results_path.read_text().splitlines()) == 3


def test_unrelated_results_file_is_refused(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="other than results"):
        list(run_episodes([EpisodeSpec("expert", "stadium-1")], results_path=notes))
    assert notes.read_text() == "mine"
