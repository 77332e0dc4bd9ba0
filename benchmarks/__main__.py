"""Prints the tables of docs/performance.md. Figures are comparable only within one run."""

import argparse
import asyncio
import os
import platform
import sqlite3
import tempfile
from importlib.metadata import version
from pathlib import Path

from support.redis_servers import MISSING, PROGRAM, RedisServer

PACKAGES = (
    "cattrs",
    "redis",
    "mcp",
    "cachetools",
    "py-key-value-aio",
    "openai-agents",
    "diskcache",
)


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


async def compare(options, directory, server):
    from . import chart, peers

    heading("sessionkit", "peer", "ours, µs", "theirs, µs", "ratio", "target")
    drawn = []
    for title, peer, target, measure in peers.comparisons(directory, server.url):
        if options.only in (None, "peers") or options.only in title:
            ours, theirs = await measure()
            verdict = f"{target}{'' if ours / theirs <= target else ', missed'}" if target else ""
            row(title, peer, f"{ours:,.1f}", f"{theirs:,.1f}", f"{ours / theirs:.2f}", verdict)
            drawn += [(f"{title} / {peer}", ours / theirs, target)] if target else []
            server.client.flushall()
    if options.chart:
        chart.draw(drawn, options.chart)
    if options.only in (None, "kept"):
        heading("store", "of 400 parallel increments, kept")
        async for name, kept in peers.increments_kept(directory, server.url):
            row(name, kept)


async def scale(options, directory, server):
    from . import scaling

    backends = {"memory": None, "SQLite": directory / "scaling.db", "Redis": server.url}
    if options.only in (None, "growth"):
        ratios = {name: await scaling.growth(backend) for name, backend in backends.items()}
        heading("cost at ten times the size", *ratios)
        for operation in ratios["memory"]:
            row(operation, *(f"{each[operation]:.2f}" for each in ratios.values()))
        heading(
            "bytes for an empty session",
            "bytes for a turn, over its text",
            "µs to refuse an oversized turn",
        )
        row(*(f"{each:.0f}" for each in (*scaling.memory(), await scaling.refusal())))
    if options.only in (None, "workers"):
        heading("backend", "worker processes", "updates a second", "p99, ms")
        for name in ("SQLite", "Redis"):
            for title, rate, p99 in scaling.workers(backends[name]):
                row(name, title, f"{rate:,.0f}", f"{p99:.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only", nargs="?", help="peers, kept, growth, workers, or part of a comparison's title"
    )
    parser.add_argument("--chart", help="write the chart to this file")
    options = parser.parse_args()
    if PROGRAM is None:
        parser.exit(1, f"The benchmark {MISSING}\n")
    with tempfile.TemporaryDirectory() as directory, RedisServer(directory) as server:
        system = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
        print(
            f"{system}, SQLite {sqlite3.sqlite_version}, Redis {server.client.info()['redis_version']};"
        )
        print(", ".join(f"{name} {version(name)}" for name in PACKAGES))
        for part in (compare, scale):
            asyncio.run(part(options, Path(directory), server))


if __name__ == "__main__":
    main()
