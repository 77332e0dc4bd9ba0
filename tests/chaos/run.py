"""Starts the workers, makes one fault after another, and then checks the store."""

import json
import multiprocessing
import os
import signal
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from random import Random

from support.waiting import until

from chaos import workload
from chaos.checker import check, check_after_rekey
from chaos.databases import DATABASES, LEASE, backend_at
from chaos.worker import main

# Importing would take most of the run's time, since workers start so often.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["chaos.worker", "psycopg", "redis"])


@dataclass
class Report:
    faults: Counter
    calls: Counter
    problems: list


class Worker:
    def __init__(self, mode, journal, url, planted):
        self.mode = mode
        self.journal = journal
        self.waking = None
        journal.touch()
        self.process = _PROCESSES.Process(target=main, args=(mode, journal, url, planted))
        self.process.start()

    def is_working(self):
        """Whether it has made a call, and is not paused."""
        log = self.journal.with_suffix(".log")
        assert self.process.is_alive(), f"{self.process}, {log}: {log.read_text()}"
        return self.journal.stat().st_size > 0 and not (self.waking and self.waking.is_alive())

    def send(self, number):
        if self.process.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, number)

    def end(self, number):
        """Return the exit code, or `None` if it hangs."""
        self.send(number)
        self.send(signal.SIGCONT)
        self.process.join(60)
        return self.process.exitcode


class Workers(ExitStack):
    """Two sync and two async workers, and the faults that can befall one."""

    def __init__(self, directory, url, seed, planted):
        super().__init__()
        self.problems = []
        self.faults = {self.kill: 2, self.restart: 1, self.pause: 3, self.cancellation: 6}
        self._journals = (directory / f"w{seed}-{number}.journal" for number in count())
        self._url = url
        self._planted = planted
        self._workers = [self._start(mode) for mode in ("sync", "async") * 2]

    def kill(self, random):
        worker = self._pick(random)
        worker.end(signal.SIGKILL)
        self._replace(worker)

    def restart(self, random):
        worker = self._pick(random)
        self._stop(worker)
        self._replace(worker)

    def pause(self, random):
        worker = self._pick(random)
        worker.send(signal.SIGSTOP)
        seconds = random.uniform(0, 2 * LEASE)
        worker.waking = threading.Timer(seconds, worker.send, [signal.SIGCONT])
        worker.waking.start()

    def cancellation(self, random):
        self._pick(random).send(signal.SIGUSR1)

    def wait_for_writes(self, number):
        """Wait for that many more commits. A store that makes no progress fails the run."""
        marks = {each.journal: each.journal.stat().st_size for each in self._workers}

        def commits(journal):
            with journal.open("rb") as lines:
                lines.seek(marks[journal])
                return lines.read().count(b'"acknowledged", "update"')

        until(lambda: sum(map(commits, marks)) >= number)

    def finish(self):
        until(lambda: all(map(Worker.is_working, self._workers)))
        for worker in self._workers:
            self._stop(worker)

    def _start(self, mode):
        worker = Worker(mode, next(self._journals), self._url, self._planted)
        self.callback(worker.end, signal.SIGKILL)
        return worker

    def _pick(self, random):
        order = random.sample(self._workers, len(self._workers))
        return until(lambda: next(filter(Worker.is_working, order), None))

    def _stop(self, worker):
        code = worker.end(signal.SIGTERM)
        if code is None:
            worker.end(signal.SIGABRT)
            stacks = worker.journal.with_suffix(".log").read_text()
            self.problems.append(f"hung: {worker.journal.stem} did not stop\n{stacks}")
        elif code:
            self.problems.append(f"crashed: {worker.journal.stem} ended with {code}")

    def _replace(self, worker):
        self._workers[self._workers.index(worker)] = self._start(worker.mode)


def run(backend, seed, faults, directory, *, planted=False):
    """With `planted`, the workers' backends forget some writes, which the report must show."""
    random = Random(seed)
    made = Counter()
    with DATABASES[backend](directory) as database:
        with Workers(directory, database.url, seed, planted) as workers:
            weights = workers.faults | database.faults
            workers.wait_for_writes(20)
            for fault in random.choices(list(weights), list(weights.values()), k=faults):
                fault(random)
                made[fault.__name__.replace("_", " ")] += 1
                workers.wait_for_writes(random.choice([0, 1, 1, 3]))  # 0 lets two faults overlap.
            workers.finish()

        entries = [
            json.loads(line)
            for journal in directory.glob("*.journal")
            for line in journal.read_text().split("\n")[:-1]  # A kill may cut the last one short.
        ]
        time.sleep(LEASE)  # For what killed workers have held.
        direct = partial(backend_at, database.direct_url)
        store, document = workload.open_store(direct())
        with store:
            problems = [*workers.problems, *check(store, document, entries)]
        problems += check_after_rekey(direct)
    return Report(made, Counter(outcome for outcome, *_ in entries), problems)
