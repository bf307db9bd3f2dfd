"""Values as text for messages and reports."""

import unicodedata
from collections.abc import Sequence


def escape_control_characters(text: str) -> str:
    """Escape control characters and surrogates, so that a file name cannot control the terminal."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs") and char != "\n" else char
        for char in text
    )


def format_duration(seconds: float) -> str:
    minutes, seconds = divmod(round(max(seconds, 0)), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02d}m" if hours else f"{minutes}m{seconds:02d}s" if minutes else f"{seconds}s"


def format_percent(fraction: float | None) -> str:
    return "–" if fraction is None else f"{fraction:.2%}" if 0 < fraction < 0.02 else f"{fraction:.1%}"


def format_truncated_list(items: Sequence[object], max_count: int = 5, separator: str = ", ") -> str:
    """The first `max_count` items, and the number of remaining ones."""
    shown = separator.join(map(str, items[:max_count]))
    return shown if len(items) <= max_count else f"{shown}{separator}and {len(items) - max_count:,} more"


def format_error(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error) or type(error).__name__
