"""Status messages and progress go to the `triplegan` logger, and warnings to the `warnings` module."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from triplegan.utils.errors import TripleGANWarning
from triplegan.utils.formatting import escape_control_characters

logger = logging.getLogger("triplegan")


def log_info(message: str) -> None:
    logger.info(escape_control_characters(message))


def warn(message: str) -> None:
    warnings.warn(escape_control_characters(message), TripleGANWarning, stacklevel=2)


@contextmanager
def log_to_stderr(enabled: bool = True) -> Iterator[None]:
    """Write status messages to standard error inside the context, or suppress them if not `enabled`."""
    handler, previous_level, propagated = logging.StreamHandler(), logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO if enabled else logging.WARNING)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
        logger.propagate = propagated


@contextmanager
def track_progress(enabled: bool = True) -> Iterator[Callable[[float, str], None]]:
    """Yield `update(progress, status)`, which draws a bar in a terminal and otherwise logs every 10%."""
    from tqdm.auto import tqdm

    disable = (
        None if enabled and logger.isEnabledFor(logging.INFO) else True
    )  # None: unless stderr is interactive
    with tqdm(total=1, disable=disable, bar_format="{percentage:3.0f}% |{bar:20}| {desc}") as bar:

        def update(progress: float, status: str) -> None:
            if enabled and bar.disable and int(10 * progress) > int(10 * bar.n):
                log_info(f"{progress:4.0%}  {status}")
            bar.n = progress
            bar.set_description_str(status)

        yield update
