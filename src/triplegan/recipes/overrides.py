"""Overriding settings with `--config` and `--set`."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from triplegan.recipes.config import Config
from triplegan.utils.errors import UserError
from triplegan.utils.settings import RegisteredConfig, Settings, format_validation_error

READ_ONLY_SECTIONS = ("format_version", "origin", "shape.channels", "shape.classes")


def is_in_sections(key: str, sections: Iterable[str]) -> bool:
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def get_overrides(config: Config) -> dict[str, Any]:
    """The settings that the user overrode, as plain values under dotted keys."""
    items = _flatten_keys(config.to_dict())
    return {key: value for key, value in items if is_in_sections(key, config.origin.changed)}


def read_overrides(file: Path | None, assignments: Iterable[str] | Mapping[str, Any]) -> dict[str, Any]:
    """A TOML file, then KEY=VALUE assignments, as one mapping from dotted keys to values."""
    overrides: dict[str, Any] = {}
    if file is not None:
        try:
            overrides |= _flatten_keys(tomllib.loads(file.read_text("utf-8-sig")))
        except (OSError, ValueError) as error:
            raise UserError(f"--config {file} cannot be read as UTF-8 TOML: {error}") from None
    if not isinstance(assignments, Mapping):
        assignments = dict(map(_parse_assignment, assignments))
    overrides |= _flatten_keys(assignments)
    for key in overrides:
        if is_in_sections(key, READ_ONLY_SECTIONS):
            raise UserError(f"The setting '{key}' comes from the data or from an option, and cannot be set.")
    return overrides


def apply_overrides[S: Settings](settings: S, overrides: Mapping[str, Any]) -> S:
    return _update_section(settings, overrides, "", settings)


def _update_section[S: Settings](section: S, overrides: Mapping[str, Any], prefix: str, root: Settings) -> S:
    fields: dict[str, Any] = {}
    for head in dict.fromkeys(key.partition(".")[0] for key in overrides):
        if head not in type(section).model_fields:
            key = prefix + next(key for key in overrides if key.partition(".")[0] == head)
            keys = [name for name, _ in _flatten_keys(root.to_dict())]
            matches = [name for name in keys if name.endswith(f".{key}")] or get_close_matches(key, keys, 1)
            hint = f"Did you mean '{matches[0]}'?" if matches else "A run's config.json lists all settings."
            raise UserError(f"There is no setting '{key}'. {hint}")
        nested = {key.split(".", 1)[1]: overrides[key] for key in overrides if key.startswith(f"{head}.")}
        current = overrides.get(head, getattr(section, head))
        renamed = isinstance(current, RegisteredConfig) and nested.get("name", current.name) != current.name
        if not nested:
            fields[head] = current
        elif isinstance(current, Settings) and not renamed:
            fields[head] = _update_section(current, nested, f"{prefix}{head}.", root)
        else:  # a different registered class starts from its own defaults
            fields[head] = _nest_keys(nested)
    try:
        return section.replace(**fields)
    except ValidationError as error:
        raise UserError(f"Invalid setting {format_validation_error(error, prefix)}.") from None


def _parse_assignment(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not key:
        raise UserError(f"--set {text}: expected KEY=VALUE, such as log_every=10.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:  # an unquoted string
        return key, None if value == "null" else value


def _flatten_keys(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in nested.items():
        if isinstance(value, Mapping):
            yield from _flatten_keys(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _nest_keys(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *parents, leaf = key.split(".")
        section = nested
        for parent in parents:
            if not isinstance(section.get(parent), dict):
                section[parent] = {}
            section = section[parent]
        section[leaf] = value
    return nested
