"""Starts the workers, makes one fault after another, and then checks the store."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from random import Random

from support.processes import ROOT
from support.waiting import until

from chaos import workload
from chaos.checker import check
from chaos.databases import DATABASES, LEASE, backend_at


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
        command = [sys.executable, "-m", "chaos.worker", mode, journal, url, *planted]
        environment = os.environ | {
            "PYTHONPATH": str(ROOT / "tests"),
            "XDG_STATE_HOME": str(journal.parent / "state"),
        }
        with journal.with_suffix(".log").open("w") as log:
            self.process = subprocess.Popen(command, env=environment, stderr=log)

    def is_working(self):
        """Whether it has made a call, and is not paused."""
        assert self.process.poll() is None, self.journal.with_suffix(".log").read_text()
        return self.journal.stat().st_size > 0 and not (self.waking and self.waking.is_alive())

    def end(self, number):
        self.process.send_signal(number)
        self.process.send_signal(signal.SIGCONT)
        return self.process.wait(timeout=60)


class Workers(ExitStack):
    """Two sync and two async workers, and the faults that can befall one."""

    def __init__(self, directory, url, seed, planted):
        super().__init__()
        self.problems = []
        self.faults = {self.kill: 2, self.restart: 1, self.pause: 3, self.cancellation: 6}
        self._journals = (directory / f"w{seed}-{number}.journal" for number in count())
        self._url = url
        self._planted = ["planted"] if planted else []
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
        worker.process.send_signal(signal.SIGSTOP)
        seconds = random.uniform(0, 2 * LEASE)
        worker.waking = threading.Timer(seconds, worker.process.send_signal, [signal.SIGCONT])
        worker.waking.start()

    def cancellation(self, random):
        self._pick(random).process.send_signal(signal.SIGUSR1)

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
        if code := worker.end(signal.SIGTERM):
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
        store, document = workload.open_store(backend_at(database.direct_url))
        with store:
            problems = [*workers.problems, *check(store, document, entries)]
    return Report(made, Counter(outcome for outcome, *_ in entries), problems)
