"""User-facing exceptions, which the command line prints as one message without a traceback."""

import importlib
from types import ModuleType

OUT_OF_MEMORY_MESSAGE = "Out of memory. Lower --size"


class UserError(ValueError):
    """A problem the user can fix. The message names the file or option, and the remedy."""


class TripleGANWarning(UserWarning):
    """The category of every warning that this package issues."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or raise UserError with the installation command."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"{purpose} needs the '{extra}' extra. In the triplegan directory, run: pip install '.[{extra}]'"
        ) from error


class TrainingError(RuntimeError):
    """Training failed although the input is valid. The message names a remedy."""


class Interrupted(BaseException):
    """A signal stopped the run. Like KeyboardInterrupt, it passes through `except Exception`."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal
