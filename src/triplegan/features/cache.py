"""Extracted features on disk, keyed by image content and extractor, with least-recently-used eviction."""

import sqlite3
import time
from collections.abc import Mapping, Sequence
from contextlib import closing

from triplegan.data import get_cache_directory
from triplegan.utils.logging import warn

MAX_CACHE_BYTES = 2**30
SCHEMA = """
CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, used REAL, value BLOB);
CREATE INDEX IF NOT EXISTS features_used ON features (used);
PRAGMA synchronous = NORMAL;
"""
USED_BYTES_QUERY = """
SELECT (page_count - freelist_count) * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
EVICT_STATEMENT = """
DELETE FROM features WHERE key IN (SELECT key FROM features ORDER BY used LIMIT ?) RETURNING key
"""


class FeatureCache:
    """The cache only saves time, so a full disk or a damaged file disables it with a warning."""

    def __init__(self) -> None:
        self.path = get_cache_directory() / "features.sqlite"
        self.is_enabled = True

    def read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        statement = "UPDATE features SET used = ? WHERE key = ? RETURNING key, value"
        return dict(self._execute([(statement, (time.time(), key)) for key in keys]))

    def write(self, entries: Mapping[bytes, bytes]) -> None:
        if not entries:
            return
        statement = "REPLACE INTO features VALUES (?, ?, ?)"
        self._execute([(statement, (key, time.time(), value)) for key, value in entries.items()])
        while self._execute([(USED_BYTES_QUERY, ())]) > [(MAX_CACHE_BYTES,)]:
            if not self._execute([(EVICT_STATEMENT, (len(entries),))]):
                break

    def _execute(self, statements: Sequence[tuple[str, tuple]]) -> list[tuple]:
        """The rows of `statements`, which run in one transaction."""
        if not self.is_enabled:
            return []
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=60)) as connection, connection:
                connection.executescript(SCHEMA)
                return [row for statement in statements for row in connection.execute(*statement)]
        except (OSError, sqlite3.Error) as error:
            self.is_enabled = False
            warn(f"The feature cache {self.path} is not used ({error}). Delete it, or set TRIPLEGAN_CACHE.")
            return []
