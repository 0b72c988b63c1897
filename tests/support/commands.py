"""Run the `holeshot` command as a subprocess."""

import contextlib
import subprocess
import sys
import threading

COMMAND = (sys.executable, "-m", "holeshot.cli.main")


def run_holeshot(*arguments):
    result = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert "Traceback" not in result.stderr, result.stderr
    return result


@contextlib.contextmanager
def start_holeshot(*arguments, echo=True):
    """Yield the running process. Its `stderr_lines` collects its standard error."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, *map(str, arguments)], **pipes) as process:
        process.stderr_lines = []
        reader = threading.Thread(
            target=lambda: [process.stderr_lines.append(x) for x in process.stderr]
        )
        reader.start()
        try:
            yield process
        finally:
            process.kill()
            reader.join()
            if echo:
                print(*process.stderr_lines, sep="")
    assert not any("Traceback" in line for line in process.stderr_lines)


def has_logged(process, text):
    found = any(text in line for line in process.stderr_lines)
    assert found or process.poll() is None, f"the process exited without logging {text!r}"
    return found
