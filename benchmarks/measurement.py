"""Measure commands in subprocesses, cache the results and format them as tables."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from triplegan.utils.files import write_bytes

COMMAND = [sys.executable, "-m", "triplegan"]
# Runs as an intermediate process, because a child inherits its parent's peak memory.
TIMER_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.monotonic()
subprocess.run(sys.argv[1:], check=True)
print(chr(0), time.monotonic() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Measurement(NamedTuple):
    seconds: float
    gigabytes: float  # peak resident memory of the largest process, mapped files included
    output: str


def measure_command(*command: object) -> Measurement:
    stdout = subprocess.check_output([sys.executable, "-c", TIMER_SCRIPT, *map(str, command)], text=True)
    output, _, statistics = stdout.rpartition("\0")
    seconds, max_rss = map(float, statistics.split())
    return Measurement(seconds, max_rss / (1e9 if sys.platform == "darwin" else 1e9 / 1024), output)


def run_triplegan(*arguments: object) -> Measurement:
    """Start a new process, since `--time` counts from the start of the process."""
    return measure_command(*COMMAND, *arguments)


def get_cached(file: Path, measure: Callable[[], Any]) -> Any:
    """The result of `measure`, cached in `file` so that an interrupted benchmark can resume."""
    if not file.exists():
        write_bytes(file, json.dumps(measure()).encode())
    return json.loads(file.read_text())


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
