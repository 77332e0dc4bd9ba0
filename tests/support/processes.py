"""Child processes that are ended with the test."""

import inspect
import os
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def python_path(directory=ROOT / "tests"):
    """The environment in which a child process imports from `directory`, and starts quickly."""
    return {"PYTHONPATH": f"{directory}{os.pathsep}{ROOT / 'tests' / 'support' / 'startup'}"}


def on(*backends):
    """Run a test on these backends only."""
    return pytest.mark.parametrize("place", backends, indirect=True)


def long(*values):
    """Parameters that are left to `make test-long`."""
    return pytest.param(*values, marks=pytest.mark.long)


durable = on("sqlite", "redis", "postgres")
single_server = on("memory", "sqlite", "redis", "postgres")
# For the one test that takes a feature from end to end on the servers too.
every_backend = on("memory", "sqlite", "redis", "cluster", "postgres")
# For what lives in one process, where the backend plays no part.
in_one_process = on("memory", long("sqlite"))


class Child(subprocess.Popen):
    def hear(self):
        line = self.stdout.readline()
        assert line, f"The child ended with {self.wait()}."
        return line.rstrip("\n")

    def tell(self, line=""):
        self.stdin.write(f"{line}\n")
        self.stdin.flush()

    def finish(self):
        output, _ = self.communicate(timeout=120)
        assert self.returncode == 0
        return output

    def die(self):
        self.kill()
        self.wait()


class Children(ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.directory = directory

    def command(self, *command, cwd=None, env=None, **options):
        environment = os.environ | {"PYTHONUNBUFFERED": "1"} | python_path() | (env or {})
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE} | options
        child = Child(command, cwd=cwd or self.directory, env=environment, text=True, **streams)
        self.enter_context(child)
        self.callback(child.kill)
        return child

    def run(self, function, *arguments, prelude="", **options):
        """Run a function's source in a new interpreter. It must import what it needs."""
        source = textwrap.dedent(inspect.getsource(function))
        call = f"{function.__name__}({'store, ' if prelude else ''}*{arguments!r})"
        return self.command(sys.executable, "-c", f"{prelude}\n{source}\n{call}", **options)

    def with_store(self, place, function, *arguments, lease=15, options="", **bounds):
        """Like `run`, with a store on the test's place as the first argument."""
        leased = {"redis": "RedisBackend", "postgresql": "PostgresBackend"}
        kind = leased.get(place.url.partition(":")[0])
        url = f"{place.url}?fsync=false" if place.url.startswith("sqlite") else place.url
        backend = f"{kind}({url!r}, lease={lease})" if kind else repr(url)
        prelude = (
            "from sessionkit import *\nfrom sessionkit.backends import *\n"
            f"config = SessionConfig(**{bounds!r})\n"
            f"where = dict(backend={backend}, namespace={place.namespace!r})\n"
            f"store = SessionStore(config, **where, {options})"
        )
        return self.run(function, *arguments, prelude=prelude)


COMMAND = (sys.executable, "-m", "sessionkit")


def sessionkit(*arguments, stdin=b"", **options):
    """Run the command line. Return its exit code, stdout and stderr."""
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], input=stdin, capture_output=True, timeout=60, **options
    )
    output, errors = (
        each.decode().replace(os.linesep, "\n") for each in (done.stdout, done.stderr)
    )
    return done.returncode, output, errors
