"""A versioned search index: `<version>.json`, an object from titles to text.

It comes from the directory WORKBENCH_INDEX_DIR, else from a cache younger than seven days,
else from `<WORKBENCH_INDEX_URL>/<version>.json`.
"""

import json
import os
import re
import time
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from filelock import FileLock
from platformdirs import user_cache_path

from sessionkit import MissingState, require

MAX_AGE = 7 * 24 * 3600


def _parse(content: bytes) -> dict[str, str]:
    pages = json.loads(content)
    if not (isinstance(pages, dict) and all(isinstance(text, str) for text in pages.values())):
        raise ValueError("not an index")
    return pages


def _cached_or_fetched(name: str) -> dict[str, str]:
    path = user_cache_path("sessionkit-workbench", ensure_exists=True) / name
    # Held while fetching, so that workers that start together fetch once.
    with FileLock(f"{path}.lock", timeout=60):
        with suppress(OSError, ValueError):
            if time.time() - path.stat().st_mtime < MAX_AGE:
                return _parse(path.read_bytes())
        source = require(
            os.getenv("WORKBENCH_INDEX_URL"),
            "This server has no such index. Ask for another version.",
        )
        with urlopen(f"{source.rstrip('/')}/{name}", timeout=30) as reply:
            content = reply.read()
        pages, draft = _parse(content), path.with_suffix(".draft")
        draft.write_bytes(content)
        draft.replace(path)
        return pages


def load_index(version: str) -> dict[str, str]:
    if not re.fullmatch(r"[0-9][0-9a-z.]{0,30}", version):
        raise MissingState("A version looks like 1.2. Call search again with one.")
    name, directory = f"{version}.json", os.getenv("WORKBENCH_INDEX_DIR")
    try:
        if directory and Path(directory, name).is_file():
            return _parse(Path(directory, name).read_bytes())
        return _cached_or_fetched(name)
    except (OSError, ValueError, HTTPException) as error:
        raise MissingState(
            f"The index for version {version} is unavailable. Check the version, or try later."
        ) from error
