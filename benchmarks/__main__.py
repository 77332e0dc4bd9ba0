"""Prints the tables of docs/performance.md. Figures are comparable only within one run."""

import argparse
import asyncio
import gc
import itertools
import logging
import os
import platform
import sqlite3
import tempfile
from contextlib import ExitStack
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from support import postgres_servers, redis_servers

from . import files, links, load, operations, scaling, state, undo, workload

PACKAGES = (
    *("cattrs", "redis", "psycopg", "mcp"),
    *("cachetools", "py-key-value-aio", "openai-agents", "diskcache"),
)


class Bench(ExitStack):
    """The servers and directories of one run."""

    def __init__(self, options):
        super().__init__()
        self.options = options
        self._directory = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._numbers = itertools.count()
        self.redis = self.enter_context(redis_servers.RedisServer(self.new_directory()))
        self.postgres = self.enter_context(postgres_servers.PostgresServer(fsync="on"))

    def new_directory(self):
        """A path that nothing has used. The directory is not made."""
        return self._directory / str(next(self._numbers))

    def backends(self):
        return {
            "memory": None,
            "SQLite": self.new_directory() / "sessions.db",
            "Redis": self.redis.url,
            "PostgreSQL": self.postgres.url,
        }

    @cached_property
    def previous_release(self):
        return workload.previous_release(self.new_directory())

    def describe(self):
        ((postgres,),) = self.postgres.sql("SHOW server_version")
        return (
            f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
            f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, "
            f"Redis {self.redis.client.info()['redis_version']}, "
            f"PostgreSQL {postgres.split()[0]};\n"
            + ", ".join(f"{name} {version(name)}" for name in PACKAGES)
        )


async def peers(bench):
    from . import chart, peers

    yield "sessionkit", "peer", "ours, µs", "theirs, µs", "ratio", "target", "over 1.1.0"
    drawn = []
    for title, peer, target, measure, *arguments in peers.comparisons(bench):
        if bench.options.title in title:
            theirs, ours, *before = await measure(*arguments)
            ratio = ours / theirs
            verdict = f"{target}{'' if ratio <= target else ', missed'}" if target else ""
            since = f"{ours / before[0]:.2f}" if before else ""
            yield title, peer, f"{ours:,.1f}", f"{theirs:,.1f}", f"{ratio:.2f}", verdict, since
            drawn += [(f"{title} / {peer}", ratio, target)] if target else []
            bench.redis.client.flushall()
    if bench.options.chart:
        chart.draw(drawn, bench.options.chart)


def kept(bench):
    from . import peers

    return peers.increments_kept(bench)


TABLES = [
    *(peers, kept, load.workers, load.flushes, load.slow_replies),
    *(scaling.crowds, scaling.growth, scaling.memory, scaling.million),
    *(files.large_blob, links.large_file, files.unused_blobs, files.documents, files.tenfold),
    *(operations.overheads, operations.archives, state.large_state, state.state_ratios),
    *(undo.revisions, undo.undo),
]


async def show(rows):
    heading = await anext(rows)
    print(f"\n| {' | '.join(heading)} |\n|{'---|' * len(heading)}", flush=True)
    async for cells in rows:
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main():
    tables = {table.__name__: table for table in TABLES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"default: all of {', '.join(tables)}")
    parser.add_argument("--title", default="", help="only the peers' rows with this in their title")
    parser.add_argument("--chart", help="write the chart to this file")
    options = parser.parse_args()
    if unknown := set(options.tables) - set(tables):
        parser.error(f"there is no table {unknown.pop()}")
    if redis_servers.PROGRAM is None:
        parser.exit(1, f"The benchmark {redis_servers.MISSING}\n")
    if postgres_servers.PROGRAMS is None:
        parser.exit(1, f"The benchmark {postgres_servers.MISSING}\n")
    logging.disable(logging.WARNING)
    with Bench(options) as bench:
        print(bench.describe())
        for name in options.tables or tables:
            gc.collect()
            gc.freeze()  # So that what earlier tables have imported slows no collection.
            asyncio.run(show(tables[name](bench)))
            bench.redis.client.flushall()


if __name__ == "__main__":
    main()
