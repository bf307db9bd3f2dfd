"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

import errno
import gc
import io
import sys
import warnings

import typer

from triplegan.cli import model_commands, train_commands
from triplegan.utils.errors import (
    OUT_OF_MEMORY_MESSAGE,
    Interrupted,
    TrainingError,
    TripleGANWarning,
    UserError,
)
from triplegan.utils.formatting import escape_control_characters
from triplegan.utils.logging import log_to_stderr

app = typer.Typer(
    help="A classifier and a class-conditional generator from a few labeled images and many unlabeled ones.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.add_typer(train_commands.app)
app.add_typer(model_commands.app)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. An error that the user can act on becomes one message, without a traceback."""
    gc.set_threshold(50_000)  # frequent collections would slow down importing PyTorch
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a legacy code page lacks most characters
    try:
        with log_to_stderr(), warnings.catch_warnings(action="always", category=TripleGANWarning):
            warnings.filterwarnings("ignore", module=r"(PIL|pydicom)\.")  # about metadata that is not used
            warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
            app(arguments, prog_name="triplegan")
    except UserError as error:
        _exit_with_message(f"Error: {error}", 2)
    except Interrupted as interruption:
        _exit_with_message(str(interruption), 128 + interruption.signal)
    except TrainingError as error:
        _exit_with_message(f"Error: {error}", 1)
    except MemoryError:
        _exit_with_message(f"Error: {OUT_OF_MEMORY_MESSAGE}, or use fewer images at a time.", 1)
    except OSError as error:
        message = f"Error: {error.filename or 'Cannot write'}: {error.strerror or error}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            _exit_with_message(f"{message} Free some space; `triplegan resume` then continues a run.", 1)
        _exit_with_message(f"{message} Check the path.", 2)


def _exit_with_message(message: str, status: int) -> None:
    print(escape_control_characters(message), file=sys.stderr)
    sys.exit(status)
