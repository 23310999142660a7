"""A child that is forked in the middle of another thread's call can make the same call."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from test_compressor import X
from test_index import index_of

from arraypca import save
from arraypca._io.writing.drafts import atomically
from arraypca._search.store.store import Store

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux can fork beside threads"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]


def started(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    return child


def exit_code(child):
    child.join(60)
    child.kill()
    return child.exitcode


def test_a_fork_while_an_index_changes(monkeypatch):
    index, added = index_of(), Store.added
    arrived, released, parent = threading.Event(), threading.Event(), os.getpid()

    def paused(*arguments):
        if os.getpid() == parent:
            arrived.set()
            assert released.wait(60)
        return added(*arguments)

    def change():
        index.add(X[0], -1)
        index.remove([0, 1])
        assert len(index) == len(X) - 1

    monkeypatch.setattr(Store, "added", paused)
    with ThreadPoolExecutor(1) as pool:
        adding = pool.submit(index.add, X[:5])
        assert arrived.wait(60)
        child = started(change)
        released.set()
        adding.result()
    assert exit_code(child) == 0
    assert len(index) == len(X) + 5


FORK_DURING_THE_FIRST_ADD = """
import os, signal, sys, threading, numpy as np, arraypca
index = arraypca.load("index")
row = np.ones(96, "f4")
arrived, forking = threading.Event(), threading.Event()
os.register_at_fork(before=forking.set)

def pause(frame, event, argument):
    if f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}" == sys.argv[1]:
        sys.settrace(None)
        arrived.set()
        forking.wait()

threading.settrace(pause)
threading.Thread(target=index.add, args=(row, -1)).start()
assert arrived.wait(60)
if not (child := os.fork()):
    signal.alarm(60)
    index.add(row, -2)
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.parametrize(
    "paused_in", ["numba.<module>", "arraypca._backend.cpu.loop_cache.load_overload"]
)
def test_a_fork_while_numba_is_imported_or_compiles(tmp_path, paused_in):
    save(index_of(), tmp_path / "index")
    command = [sys.executable, "-c", FORK_DURING_THE_FIRST_ADD, paused_in]
    assert subprocess.run(command, cwd=tmp_path).returncode == 0


FORK_DURING_THE_FIRST_FIT_OF_BYTES = """
import os, signal, sys, threading, numpy as np, arraypca
X = np.random.default_rng(0).integers(0, 255, (20_000, 300), dtype="u1")
model = arraypca.PCA(3)  # this registers the library's hook, so that the newer one below runs first
arrived, forking = threading.Event(), threading.Event()
os.register_at_fork(before=forking.set)

def pause(frame, event, argument):
    if frame.f_globals.get("__name__") == "numkong":
        sys.settrace(None)
        arrived.set()
        forking.wait()

threading.settrace(pause)
threading.Thread(target=model.fit, args=(X,)).start()
assert arrived.wait(60)
if not (child := os.fork()):
    signal.alarm(60)
    arraypca.PCA(3).fit(X)
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""


def test_a_fork_while_numkong_is_imported():
    pytest.importorskip("numkong")
    command = [sys.executable, "-c", FORK_DURING_THE_FIRST_FIT_OF_BYTES]
    assert subprocess.run(command, timeout=180).returncode == 0


def test_a_child_that_is_killed_leaves_its_parents_draft(tmp_path):
    with atomically(tmp_path / "result") as (draft,):
        draft.write_text("whole")
        assert exit_code(started(lambda: signal.raise_signal(signal.SIGTERM))) == -signal.SIGTERM
    assert (tmp_path / "result").read_text() == "whole"
