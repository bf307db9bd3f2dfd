"""Convert parser exceptions to `UserError`."""

from collections.abc import Iterator
from contextlib import contextmanager

from triplegan.utils.errors import UserError
from triplegan.utils.formatting import format_error


@contextmanager
def wrap_parse_errors(path: object, kind: str, remedy: str = "Copy or download it again.") -> Iterator[None]:
    """Parsers raise arbitrary exception types on a corrupt file; report all as one `UserError`."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{path} cannot be read as {kind} ({format_error(error)}). {remedy}") from error
