"""Match a table's cell to the image that it refers to."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from triplegan.data.decoders.dispatch import IMAGE_NAME

# Label Studio serves local files as `/data/local-files/?d=PATH`, and prefixes uploads with 8 hexadecimal
# digits. Outside its upload directory, 8 decimal digits are more likely a date.
URL = re.compile(r".*/local-files/\?d=([^&#]*).*|(?:\w+://[^/]*|(?=/))([^?#]*).*")
UPLOAD = re.compile(r"(?:(?:.*/)?upload/(?:\d+/)?|(?!\d{8}))[0-9a-f]{8}-([^/]+)")
NUMERIC_ID = re.compile(r"(0|[1-9]\d*)(?:\.0+)?")


class ImageIndex:
    """Finds images by path, by a suffix of a path, or by either without its extension."""

    def __init__(self, names: Sequence[str], root: Path, table_directory: Path) -> None:
        self.names = names
        self._root = root
        self._table_directory = table_directory
        self._by_name = {name: index for index, name in enumerate(names)}

    def find(self, cell: str) -> list[int]:
        """The indices of all images that `cell` may refer to. A literal match takes precedence."""
        if matches := self._find_path(cell):
            return matches
        if numeric_id := NUMERIC_ID.fullmatch(cell):  # spreadsheets and pandas turn 007 into 7 or 7.0
            return self._by_numeric_id.get(numeric_id[1], [])
        if url := URL.fullmatch(cell):
            cell = unquote(url[1] or url[2] or "")
            if matches := self._find_path(cell):
                return matches
        upload = UPLOAD.fullmatch(_normalize_path(cell))
        return self._by_upload_name.get(_sanitize_name(upload[1]), []) if upload else []

    def _find_path(self, cell: str) -> list[int]:
        if cell in self._by_name:
            return [self._by_name[cell]]
        if not cell:
            return []
        path = _normalize_path(cell)
        if matches := self._by_suffix.get(path.casefold()):
            # Letter case and full paths count only where they distinguish candidates.
            same_case = [index for index in matches if path in _list_suffixes(self.names[index])]
            same_path = [index for index in same_case if path == _normalize_path(self.names[index])]
            return same_path or same_case or matches
        return self._find_longer_path(path)

    def _find_longer_path(self, path: str) -> list[int]:
        """Match a `path` that starts above DATA, possibly on another computer."""
        components = path.casefold().split("/")
        for start in range(1, len(components)):
            suffix = "/".join(components[start:])
            matches = [
                index
                for index in self._by_suffix.get(suffix, ())
                if self.names[index].count("/") == suffix.count("/")
                and not self._is_other_file(path, self.names[index])
            ]
            if matches:
                return matches
        if not Path(path).is_absolute():
            return []
        relative_path = _normalize_path(os.path.relpath(path, _normalize_path(str(self._root))))
        matches = self._by_suffix.get(relative_path.casefold(), [])
        return [index for index in matches if _normalize_path(self.names[index]) == relative_path]

    def _is_other_file(self, path: str, name: str) -> bool:
        """With DATA `train`, the row `test/1.png` must not label `train/1.png`."""
        paths = {base / os.fsdecode(path.encode()) for base in (self._table_directory, self._root.parent)}
        existing = {os.path.realpath(path) for path in paths if os.path.isfile(path)}  # noqa: PTH113
        return bool(existing) and os.path.realpath(self._root / name) not in existing

    @cached_property
    def _by_suffix(self) -> dict[str, list[int]]:
        return self._build_index(lambda name: set(map(str.casefold, _list_suffixes(name))))

    @cached_property
    def _by_numeric_id(self) -> dict[str, list[int]]:
        return self._build_index(lambda name: re.findall(r"(?:^|/)0*(\d+)$", IMAGE_NAME.sub("", name)))

    @cached_property
    def _by_upload_name(self) -> dict[str, list[int]]:
        return self._build_index(lambda name: [_sanitize_name(posixpath.basename(_normalize_path(name)))])

    def _build_index(self, get_keys: Callable[[str], Iterable[str]]) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index, name in enumerate(self.names):
            for key in get_keys(name):
                indices[key].append(index)
        return indices


def decode_surrogates(name: str) -> str:
    """Under an ASCII locale, Python represents the bytes of a UTF-8 file name as surrogates."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _normalize_path(path: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", decode_surrogates(path)).replace("\\", "/"))


def _list_suffixes(name: str) -> set[str]:
    components = _normalize_path(name).split("/")
    suffixes = ["/".join(components[start:]) for start in range(len(components))]
    return {*suffixes, *(IMAGE_NAME.sub("", suffix) for suffix in suffixes)}


def _sanitize_name(name: str) -> str:
    """A file name as Label Studio stores it: `a b (1).png` becomes `a_b_1.png`."""
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_"))
