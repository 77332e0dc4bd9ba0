"""A KeyboardInterrupt anywhere leaves a block committed or rolled back, and its session free."""

import gc
import itertools
import sys
from queue import SimpleQueue
from threading import Thread

import pytest
from support.processes import single_server

from sessionkit._system._lock_files import LockFiles


def interrupt_at(point):
    """Raise where Python handles signals: on entering a function, and after a built-in returns."""
    points = itertools.count()

    def watch(frame, event, argument):
        is_unlocking = event == "c_return" and argument.__name__ == "__enter__"
        if event in ("call", "c_return") and not is_unlocking and next(points) == point:
            raise KeyboardInterrupt

    sys.setprofile(watch)


@single_server
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_an_interrupt_at_each_point_of_a_block(make, place):
    store, other = make(max_turns_per_session=0), make(max_turns_per_session=0)

    def update():
        with store.open("s", timeout=0) as session:
            session.state["n"] = session.state.get("n", 0) + 1
            session.record("q", "a")

    update()
    outcomes = set()
    gc.disable()  # An interrupt inside a finalizer is swallowed.
    try:
        for point in itertools.count(step=1 if place.url.startswith(("memory", "sqlite")) else 5):
            before = store.snapshot("s").state["n"]
            try:
                interrupt_at(point)
                update()
                sys.setprofile(None)
                break
            except KeyboardInterrupt:
                with other.open("s", timeout=0) as session:
                    assert session.state["n"] == session.recent_history(1)[0].number + 1
                    outcomes.add(session.state["n"] - before)
            update()
    finally:
        sys.setprofile(None)
        gc.enable()
    assert outcomes == {0, 1}
    assert point > 100


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.posix  # It is about the guard against forks.
def test_an_interrupt_in_a_look_at_another_process_stops_no_other_thread(tmp_path):
    files = LockFiles(tmp_path)
    lock_file = files.lock("holder")
    for point in itertools.count():
        try:
            interrupt_at(point)
            files.is_locked("holder")
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        answers = SimpleQueue()
        Thread(target=lambda to=answers: to.put(files.is_locked("holder")), daemon=True).start()
        assert answers.get(timeout=10)
    assert point > 5
    lock_file.release()
