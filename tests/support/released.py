"""The source of version 1.0.0, from the project's history."""

import io
import subprocess
import tarfile
from pathlib import Path

_ROOT = Path(__file__).parents[2]
RELEASE = "f41c2f9"
MISSING = "needs git and the project's history: `git fetch --unshallow`"


def extract(directory):
    """Return the directory that holds the package, or `None` without the history."""
    try:
        archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=_ROOT)
    except (OSError, subprocess.CalledProcessError):
        return None
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(directory, filter="data")
    return directory / "src"
