"""The source of earlier releases, from the project's history."""

import io
import subprocess
import tarfile
from pathlib import Path

_ROOT = Path(__file__).parents[2]
COMMITS = {"1.0.0": "f41c2f9", "1.1.0": "6e3a9b5"}
MISSING = "needs git and the project's history: `git fetch --unshallow`"


def extract(directory, version="1.0.0"):
    """Return the directory that holds the package, or `None` without the history."""
    try:
        archive = subprocess.check_output(["git", "archive", COMMITS[version], "src"], cwd=_ROOT)
    except (OSError, subprocess.CalledProcessError):
        return None
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(directory, filter="data")
    return directory / "src"
