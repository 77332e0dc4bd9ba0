"""One worker process. It makes random calls, and writes what it was told to its journal.

SIGUSR1 cancels the calls that are under way: tasks in an async worker, and in a sync one the main
thread's, with `KeyboardInterrupt`. SIGTERM makes it finish its calls and close the store.
"""

import asyncio
import faulthandler
import json
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import contextmanager
from itertools import count
from random import Random

from chaos import workload
from chaos.checker import check_export
from chaos.databases import backend_at
from sessionkit import BackendError, MissingState, SessionBusy, SessionNotFound
from sessionkit.backends import Backend, Outcome

BLOCKS = {"update": 8, "undo": 4, "read": 4, "roll_back": 2, "fork": 1}
CALLS = BLOCKS | {"record": 3, "create": 1, "create_and_delete": 1, "export": 0.5, "rekey": 0.5}
REST = 0.04  # The mean time between one caller's calls.


class OnPurpose(Exception):
    pass


class Worker:
    def __init__(self, journal, backend):
        self.name = journal.stem
        # Workers differ in the key that they write with, so a rekey always has work.
        keys = Random(self.name).sample(workload.KEYS, 2)
        self.store, self.document = workload.open_store(backend, keys)
        self.directory = journal.parent
        self.is_stopping = False
        self._journal = os.open(journal, os.O_WRONLY | os.O_APPEND)
        self._numbers = count()

    def note(self, *entry):
        os.write(self._journal, json.dumps(entry).encode() + b"\n")  # Unbuffered: a kill may come.

    def choose(self, random):
        """Return a kind of call, a session's id, and a name that no other call has."""
        (kind,) = random.choices(list(CALLS), list(CALLS.values()))
        name = f"{self.name}.{next(self._numbers)}"
        # Everybody moves on to new sessions now and then, which keeps them small.
        shared = f"{int(time.time() / 10)}-{random.randrange(4)}"
        return kind, name if kind.startswith("create") else shared, name

    def view_for(self, kind, session_id):
        """The sessions of one period have one owner, which keeps exports and rekeys short."""
        owner = None if kind.startswith("create") else session_id.partition("-")[0]
        return self.store.for_owner(owner)

    def check_export(self, path):
        problems = check_export(path)
        assert not problems, problems
        path.unlink()

    @contextmanager
    def noting(self, kind, session_id, name):
        try:
            yield
        except OnPurpose:
            self.note("rolled back", kind, session_id, name)
        except (KeyboardInterrupt, asyncio.CancelledError):
            self.note("cancelled", kind, session_id, name)
        except SessionBusy as error:
            self.note("refused", kind, session_id, name, str(error))
        except MissingState as error:  # Only a fork's revision can go while it is wanted.
            self.note("refused" if kind == "fork" else "wrong", kind, session_id, name, str(error))
        except (BackendError, SessionNotFound) as error:
            # A reader may come before the first writer. Nobody else finds a session gone.
            is_expected = isinstance(error, BackendError) or kind in ("read", "fork")
            self.note("failed" if is_expected else "wrong", kind, session_id, name, str(error))
        except Exception:
            self.note("wrong", kind, session_id, name, traceback.format_exc())
        else:
            self.note("acknowledged", kind, session_id, name)


class SyncWorker(Worker):
    is_in_call = False

    def run(self):
        signal.signal(signal.SIGUSR1, self._interrupt)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "is_stopping", True))
        with self.store:
            other = threading.Thread(target=self._keep_calling, args=("thread",))
            other.start()
            self._keep_calling("main")
            other.join()

    def _interrupt(self, *_):
        if self.is_in_call:
            self.is_in_call = False
            raise KeyboardInterrupt
        if not self.is_stopping:  # Between two calls, so hit the next.
            signal.signal(signal.SIGALRM, self._interrupt)
            signal.setitimer(signal.ITIMER_REAL, 0.001)

    def _keep_calling(self, caller):
        random = Random(f"{self.name} {caller}")
        while not self.is_stopping:
            call = self.choose(random)
            with self.noting(*call):
                if caller == "main":
                    self._call_interruptibly(*call)
                else:
                    self._call(*call)
            time.sleep(random.uniform(0, 2 * REST))

    def _call_interruptibly(self, *call):
        try:
            self.is_in_call = True
            self._call(*call)
        finally:
            self.is_in_call = False

    def _call(self, kind, session_id, name):
        view = self.view_for(kind, session_id)
        if kind in BLOCKS:
            with view.open(session_id, readonly=kind in ("read", "fork")) as session:
                self._use(session, kind, name)
        elif kind == "export":
            view.export(path := self.directory / f"{name}.zip")
            self.check_export(path)
        elif kind == "rekey":
            view.rekey()
        else:
            view.record(session_id, name, "record")
        if kind == "create_and_delete":
            view.delete(session_id)

    def _use(self, session, kind, name):
        random = Random(name)
        number = random.choice(session.revisions()).number
        if kind == "undo" or (kind == "roll_back" and random.random() < 0.5):
            session.rewind(number)
            workload.note_rewind(session, name)
            name = f"{name}+"
        problem = workload.check_session(session, self.document)
        assert not problem, problem
        if kind in ("update", "roll_back") or (kind == "undo" and random.random() < 0.5):
            workload.add_name(session, self.document, name)
        if kind == "roll_back":
            raise OnPurpose
        if kind == "fork":
            handle = self.view_for(kind, session.id).fork(session.id, revision=number)
            self.note("forked", kind, handle, name)


class AsyncWorker(Worker):
    def run(self):
        asyncio.run(self._run())

    async def _run(self):
        self._calls = set()
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGUSR1, self._cancel)
        loop.add_signal_handler(signal.SIGTERM, setattr, self, "is_stopping", True)
        async with self.store:
            await asyncio.gather(*map(self._keep_calling, range(3)))

    def _cancel(self):
        for call in self._calls:
            call.cancel()
        if not self._calls:  # Between calls, so hit the next.
            asyncio.get_running_loop().call_later(0.001, self._cancel)

    async def _keep_calling(self, caller):
        random = Random(f"{self.name} {caller}")
        while not self.is_stopping:
            call = self.choose(random)
            task = asyncio.create_task(self._call(*call))
            self._calls.add(task)
            with self.noting(*call):
                await task
            self._calls.remove(task)
            await asyncio.sleep(random.uniform(0, 2 * REST))

    async def _call(self, kind, session_id, name):
        view = self.view_for(kind, session_id).aio
        if kind in BLOCKS:
            async with view.open(session_id, readonly=kind in ("read", "fork")) as session:
                await self._use(session, kind, name)
        elif kind == "export":
            await view.export(path := self.directory / f"{name}.zip")
            await asyncio.to_thread(self.check_export, path)
        elif kind == "rekey":
            await view.rekey()
        else:
            await view.record(session_id, name, "record")
        if kind == "create_and_delete":
            await view.delete(session_id)

    async def _use(self, session, kind, name):
        random = Random(name)
        number = random.choice(session.revisions()).number
        if kind == "undo" or (kind == "roll_back" and random.random() < 0.5):
            await session.aio.rewind(number)
            workload.note_rewind(session, name)
            name = f"{name}+"
        problem = await workload.check_session_async(session, self.document)
        assert not problem, problem
        if kind in ("update", "roll_back") or (kind == "undo" and random.random() < 0.5):
            await workload.add_name_async(session, self.document, name)
        if kind == "roll_back":
            raise OnPurpose
        if kind == "fork":
            handle = await self.view_for(kind, session.id).aio.fork(session.id, revision=number)
            self.note("forked", kind, handle, name)


def forget_turns(backend):
    """Plant a fault: a write of nothing but a turn is acknowledged, and not made."""
    put = backend.put

    def careless_put(namespace, write):
        if write.parts and all(name.startswith("t") for name in write.parts):
            return Outcome(True, write.new, {}, dict.fromkeys(write.counters, 1))
        return put(namespace, write)

    backend.put = careless_put
    backend.run_together = lambda calls: Backend.run_together(backend, calls)


def main(mode, journal, url, planted):
    os.environ["XDG_STATE_HOME"] = str(journal.parent / "state")
    with journal.with_suffix(".log").open("w") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
    faulthandler.enable()  # SIGABRT then logs every thread's stack.
    backend = backend_at(url)
    if planted:
        forget_turns(backend)
    {"sync": SyncWorker, "async": AsyncWorker}[mode](journal, backend).run()
