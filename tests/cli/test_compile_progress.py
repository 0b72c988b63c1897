import os
import subprocess
import sys

SCRIPT = "from holeshot.simulators.compiled import get_uniform; get_uniform(1, 2, 3)"


def test_compilation_is_logged_only_on_first_run(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.run(
            [sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True
        )
        for _ in range(2)
    )
    assert first.stderr == "compiling simulators.compiled (first run only)\n"
    assert (second.returncode, second.stderr) == (0, "")
