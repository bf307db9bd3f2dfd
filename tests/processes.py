"""Run the command in a subprocess, so that a test can signal it at a given step."""

import subprocess
import sys
import time

TIMEOUT_SECONDS = 180


def start_command(*arguments, launcher=(), **options):
    command = [sys.executable, *launcher, "-m", "triplegan", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def wait_until(process, condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.001)


def wait_for_step(process, run, step):
    metrics_file = run / "metrics.jsonl"
    wait_until(process, lambda: metrics_file.exists() and metrics_file.read_text().count("\n") >= step)
