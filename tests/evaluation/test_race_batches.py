import pytest
from rich.console import Console

from holeshot.evaluation import race_statistics
from holeshot.evaluation.race_batches import RaceSpec, build_table
from holeshot.evaluation.races import RaceResult
from holeshot.simulators.race import Rules


def render_row(times_s):
    completed = [
        (
            RaceSpec("corners", "circle", Rules()),
            RaceResult("corners", "circle", 0, 1, bool(t), 10, 10, t, [], [], 5, 1, 0, {}, None),
        )
        for t in times_s
    ]
    console = Console(width=200)
    with console.capture() as capture:
        console.print(build_table(completed))
    return capture.get().splitlines()[1].split()[3:]


def test_median_interval_of_20_values_is_from_6th_to_15th():
    assert race_statistics.get_median_interval(range(1, 21)) == (6, 15)


def test_finish_rate_interval_matches_wilson_table():
    interval = race_statistics.get_finish_rate_interval(18, 20)
    assert interval == pytest.approx((0.699, 0.972), abs=1e-3)


@pytest.mark.parametrize(
    ("times_s", "expected"),
    [
        ([*range(11, 20), None], "9/10 60-98% 100% 15.00 12.00-18.00 13.00-17.00 1.50"),
        ([11, 13], "2/2 34-100% 100% 12.00 11.50-12.50 1.20"),
        ([None], "0/1 0-79% 100%"),
    ],
)
def test_table_gives_intervals_that_sample_size_permits(times_s, expected):
    assert render_row(times_s) == expected.split()
