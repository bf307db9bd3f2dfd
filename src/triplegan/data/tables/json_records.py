"""A JSON list of records, or of Label Studio tasks -> rows of text."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from triplegan.utils.errors import UserError


def read_json_rows(path: Path) -> Iterator[list[str]]:
    """A header of all keys, then one row per record or annotation."""
    items = json.loads(path.read_bytes())
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise UserError(
            f"{path} is not a JSON list of objects. Pass a Label Studio export (JSON, JSON-MIN or CSV), "
            "or a CSV table with the columns 'path' and 'label'."
        )
    records = [record for item in items for record in _flatten_task(item)]
    keys = list(dict.fromkeys(key for record in records for key in record))
    yield keys
    for record in records:
        yield [_format_value(record.get(key)) for key in keys]


def _flatten_task(task: dict[str, Any]) -> list[dict[str, Any]]:
    """One record per submitted annotation. A model's `predictions` and unsubmitted `drafts` are ignored."""
    if not isinstance(task.get("data"), dict):
        return [task]
    image = task["data"].get("image") or next(iter(task["data"].values()))
    records = [
        {item["from_name"]: item["value"] for item in annotation["result"] if item["type"] == "choices"}
        for annotation in task.get("annotations", ())
        if not annotation.get("was_cancelled")
    ]
    return [{**record, "image": image} for record in records or [{}]]


def _format_value(value: Any) -> str:
    """A single choice is unwrapped. Any other structure stays JSON text, which is refused as a label."""
    match value:
        case None:
            return ""
        case str():
            return value
        case {"choices": [choice]} | [str() as choice]:
            return _format_value(choice)
    return json.dumps(value, ensure_ascii=False)
