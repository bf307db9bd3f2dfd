"""An ordered parallel map in constant memory."""

import multiprocessing
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Literal

MAX_WORKERS = 8

ExecutorKind = Literal["prefetch", "threads", "processes"]  # "prefetch" is one background thread


def map_parallel[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], kind: ExecutorKind
) -> Iterator[Result]:
    # Unlike the standard library's, loky's workers neither fork torch nor rerun the user's script,
    # and its CPU count respects a container's limit.
    from joblib.externals import loky

    worker_count = 1 if kind == "prefetch" else min(loky.cpu_count(), MAX_WORKERS)
    if kind == "processes" and worker_count > 1 and not multiprocessing.current_process().daemon:
        executor = loky.ProcessPoolExecutor(worker_count, initializer=_init_worker, initargs=(os.getpid(),))
    else:
        executor = ThreadPoolExecutor(worker_count)
    with executor:  # loky's override of `map` ignores `buffersize`
        yield from Executor.map(executor, function, tasks, buffersize=2 * worker_count)


def _init_worker(parent_pid: int) -> None:
    """Ignore SIGINT, which the parent handles, and exit when the parent does, even if it is killed."""

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os._exit(1)

    warnings.filterwarnings("ignore", module=r"(PIL|pydicom)\.")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":  # where an orphan process is reparented
        threading.Thread(target=exit_with_parent, daemon=True).start()
