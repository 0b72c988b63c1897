"""Polling for a condition that another thread or process brings about."""

import time


def wait_until(condition, timeout_s=60):
    """Call `condition` until it returns a true value, and return that value."""
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline_s:
            code = condition.__code__
            raise TimeoutError(
                f"wait_until: the condition at {code.co_filename}:{code.co_firstlineno} was "
                f"still false after timeout_s={timeout_s}"
            )
        time.sleep(0.01)
    return result
