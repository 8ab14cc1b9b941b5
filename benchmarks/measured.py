"""Runs a command, then prints its seconds and peak bytes as a last line.

A child's peak memory starts at its parent's, so this small process stands between the benchmark and it.
"""

import resource
import subprocess
import sys
import time

start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(time.perf_counter() - start, peak)
