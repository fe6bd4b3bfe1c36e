"""A model that is in use changes all at once or not at all."""

import copy
import functools
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import fastrec
from fastrec.storage import atomic
from tests.support import ROOT, python

pytestmark = pytest.mark.filterwarnings("ignore::fastrec.FastrecWarning")

# One for each way of scoring.
KINDS = [
    fastrec.BiasedSVD(factors=3),
    fastrec.PMF(factors=3),
    fastrec.MF(factors=3, objective="ranking"),
    fastrec.EASE(),
    fastrec.Blend(members=["ease", {"model": "mf", "factors": 3}], weights=[1, 1]),
]
IDS = st.sampled_from([1, 2, 3, 101, 102, 103])  # the last three are new
ROWS = st.lists(st.tuples(IDS, IDS, st.integers(1, 5), st.integers(0, 9)), min_size=1, max_size=5)


@functools.cache
def fitted(kind):
    frame = fastrec.synthetic_ratings(12, 10, 60).to_frame().assign(timestamp=5)
    return kind.clone().fit(frame)


def columns(rows):
    return tuple(map(list, zip(*rows, strict=True)))


def interrupted(work, calls):
    """Whether `work` was still running at Ctrl-C, which comes at so many calls into fastrec."""

    def trace(frame, event, argument):
        nonlocal calls
        if "fastrec." in frame.f_globals.get("__name__", "") and frame.f_code.co_name[0] != "<":
            calls -= 1
            if calls == 0:
                raise KeyboardInterrupt

    sys.settrace(trace)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


def observed(model):
    items, scores = model.recommend_array(n=20)
    by_item = np.take_along_axis(scores, np.argsort(items), axis=1)
    ids = model.user_ids_, model.item_ids_, model.item_counts_
    return np.concatenate([*ids, by_item.ravel(), model.predict(model.user_ids_, ids[1][-1])])


def is_same(first, second):
    first, second = observed(first), observed(second)
    return first.shape == second.shape and np.allclose(first, second, atol=1e-4)


class LiveModel(RuleBasedStateMachine):
    """`model` goes through everything, and must equal a plain run of the updates that landed."""

    @initialize(kind=st.sampled_from(KINDS))
    def start(self, kind):
        self.folder = tempfile.TemporaryDirectory()
        self.kind, self.path = kind, Path(self.folder.name, "model")
        self.model, self.landed = copy.copy(fitted(kind)), []
        self.save()

    def teardown(self):
        if hasattr(self, "folder"):
            self.folder.cleanup()

    def serial(self, updates):
        model = copy.copy(fitted(self.kind))
        for rows in updates:
            model.update(columns(rows))
        return model

    @rule(rows=ROWS)
    def update(self, rows):
        self.model.update(columns(rows))
        self.landed = [*self.landed, rows]

    @rule(rows=ROWS, calls=st.integers(1, 500))
    def interrupt_an_update(self, rows, calls):
        before = self.model.predictor
        stopped = interrupted(lambda: self.model.update(columns(rows)), calls)
        if not stopped or self.model.predictor is not before:
            self.landed = [*self.landed, rows]

    @rule()
    def save(self):
        self.model.save(self.path)
        self.saved = self.landed
        assert os.listdir(self.folder.name) == ["model"]

    @rule(calls=st.integers(1, 80))
    def interrupt_a_save(self, calls):
        before = self.path.stat().st_ino
        stopped = interrupted(lambda: self.model.save(self.path), calls)
        if not stopped or self.path.stat().st_ino != before:
            self.saved = self.landed

    @rule()
    def load(self):
        self.model, self.landed = fastrec.load(self.path), self.saved

    @rule()
    def pickle(self):
        self.model = pickle.loads(pickle.dumps(self.model))

    @rule(rows=ROWS)
    def update_a_copy(self, rows):
        copy.copy(self.model).update(columns(rows))

    @invariant()
    def recommends_what_a_serial_run_does(self):
        assert is_same(self.model, self.serial(self.landed))


TestLiveModel = LiveModel.TestCase
TestLiveModel.settings = settings(max_examples=40, stateful_step_count=12)


def test_ctrl_c_at_any_point_of_an_update_leaves_the_old_model_or_the_new():
    old, rows = fitted(KINDS[2]), ([101, 101, 1], [1, 101, 101], [5, 1, 3], [6, 6, 6])
    new, calls = copy.copy(old).update(rows), 1
    while interrupted(functools.partial((model := copy.copy(old)).update, rows), calls):
        assert is_same(model, old) or is_same(model, new)
        assert is_same(model.update(rows), new)
        calls += 3
    assert calls > 100


def test_other_threads_see_whole_updates(tmp_path):
    model, done = copy.copy(fitted(KINDS[0])), threading.Event()

    users, items = len(model.user_ids_), len(model.item_ids_)

    def keep_updating():
        for number in range(100, 1000):
            model.update(([number, number], [model.item_ids_[0], number], [5, 1]))
            if done.wait(0.001):
                return

    def assert_whole(each):
        added = len(each.user_ids_) - users
        assert (len(each.item_ids_), each.item_counts_.sum()) == (items + added, 60 + 2 * added)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(1) as pool:
        updates = pool.submit(keep_updating)
        try:
            for _ in range(50):
                model.save(tmp_path / "model")
                assert_whole(fastrec.load(tmp_path / "model"))
                assert_whole(pickle.loads(pickle.dumps(model)))
                newest = model.user_ids_[-1]
                listed, _ = model.recommend_array(newest, 10**6, exclude=model.item_ids_[:1])
                assert newest < 100 or newest not in model.item_ids_[listed[listed >= 0]]
        finally:
            done.set()
            sys.setswitchinterval(interval)
        updates.result()
    assert len(model.user_ids_) > 20


def test_two_commands_that_update_one_file_both_land(tmp_path):
    fitted(KINDS[0]).save(path := tmp_path / "model")
    (tmp_path / "rows.csv").write_text("user,item,rating\n101,1,5\n")
    line = sys.executable, "cli.py", "update", path, tmp_path / "rows.csv", "--out", path
    python(*line[1:-1], tmp_path / "warm")
    with atomic.sole_writer(path):  # the first command, between its load and its save
        model = fastrec.load(path)
        second = subprocess.Popen(line, cwd=ROOT, stderr=subprocess.DEVNULL)
        with pytest.raises(subprocess.TimeoutExpired):
            second.wait(2)
        model.update(([102], [1], [5])).save(path)
    assert second.wait() == 0
    assert fastrec.load(path).user_ids_[-2:].tolist() == [102, 101]


def test_writers_of_one_file_take_turns(tmp_path):
    (path := tmp_path / "count").write_text("0")

    def add_one(_):
        with atomic.sole_writer(path), atomic.replacing(path) as stream:
            count = int(path.read_text())
            time.sleep(0.001)
            stream.write(b"%d" % (count + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(40)))
    assert (path.read_text(), list(tmp_path.iterdir())) == ("40", [path])


def test_a_draft_that_cannot_be_removed_does_not_stop_the_exit(tmp_path, monkeypatch):
    def refuse(path):
        raise PermissionError("it is open, and this is Windows")

    with atomic.replacing(tmp_path / "file") as stream, monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", refuse)
        atomic.discard_drafts()
        stream.write(b"whole")
    assert (tmp_path / "file").read_bytes() == b"whole"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.parametrize("call", ["update(([101], [1], [5]))", "predict(1, 1)"])
def test_a_fork_during_a_call_in_another_thread_can_update(call):
    script = f"""import os, signal, threading, time, fastrec
from fastrec.serving.embedding.factor_matrices import FactorMatrices
data = fastrec.synthetic_ratings(12, 10, 60)
fastrec.BiasedSVD().fit(data).update(([101], [1], [5])).predict(1, 1)
model, inside, usual = fastrec.BiasedSVD().fit(data), threading.Event(), FactorMatrices.of
def slow(*arguments):
    if not inside.is_set():
        inside.set(), time.sleep(0.2)
    return usual(*arguments)
FactorMatrices.of = slow
threading.Thread(target=lambda: model.{call}).start()
inside.wait()
if (child := os.fork()) == 0:
    signal.alarm(20)
    os._exit(int(model.update(([102], [1], [5])).user_ids_[-1] != 102))
print(os.waitpid(child, 0)[1])"""
    assert python("-c", script).stdout == "0\n"


@pytest.mark.parametrize("library", ["pandas", "scipy.sparse"])
def test_a_library_that_another_thread_is_importing_is_not_used(library, monkeypatch):
    model = copy.copy(fitted(KINDS[0]))
    monkeypatch.setitem(sys.modules, library, type(sys)(library))  # as it is until its import ends
    assert model.update(([101], [1], [5])).user_ids_[-1] == 101
