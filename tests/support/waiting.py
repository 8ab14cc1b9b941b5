import time


def wait_until(condition, seconds=60, every=0.02):
    """Poll until `condition()` is truthy, and return it."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(every)
    return value
