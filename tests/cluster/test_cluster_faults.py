"""Input that changes under a cluster, and workers with the wrong fastrec. All on loopback."""

import contextlib
import subprocess
import sys
import time

import dask.dataframe
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import fastrec
from fastrec.cluster import tasks
from fastrec.cluster.reading import read_on_cluster
from tests.support import assert_same_bits

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

HEADER = "user,item,rating\n"
ROWS = "".join(f"{user},{item},{user % 5 + 1}\n" for user in range(9) for item in range(5))
CHANGES = {
    "new users": HEADER + ROWS + "".join(f"{user},1,5\n" for user in range(100, 200)),
    "new items": HEADER + ROWS + "1,100,5\n",
    "shrunk": HEADER + ROWS[6:],
    "other ratings": HEADER + ROWS.replace(",5\n", ",4\n"),
    "other ids": HEADER + ROWS.replace("\n8,", "\n80,"),
    "half a row": HEADER + ROWS + "1",
    "removed": None,
}


@pytest.fixture
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(
            n_workers=1, threads_per_worker=1, processes=False, protocol="tcp://", **options
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def fit_and_lose_the_worker(client, path, is_frame, content):
    def change(epoch):
        if epoch.number == 1:
            path.write_text(content) if content else path.unlink()
            [worker] = client.cluster.workers.values()
            client.cluster.scale(2)
            client.wait_for_workers(2)
            client.sync(worker.close)

    data = dask.dataframe.from_map(pd.read_csv, [path]) if is_frame else path
    return fastrec.MF(epochs=3).fit(data, client=client, callback=change)


@pytest.mark.parametrize("is_frame", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_a_piece_that_has_changed_is_an_error(client, change, is_frame, tmp_path):
    (path := tmp_path / "part.csv").write_text(HEADER + ROWS)
    name = "partition" if is_frame else "part.csv has changed"
    with pytest.raises(fastrec.ClusterError, match=f"{name}.*must stay as it is"):
        fit_and_lose_the_worker(client, path, is_frame, CHANGES[change])


def test_a_piece_that_is_written_again_alike_is_no_error(client, tmp_path):
    (path := tmp_path / "part.csv").write_text(content := HEADER + ROWS.replace("\n8", "\nZoe"))
    whole = fastrec.MF(epochs=3).fit(path, client=client)
    assert_same_bits(fit_and_lose_the_worker(client, path, False, content), whole)


def test_losing_all_workers_is_an_error_and_no_endless_wait(client, split, monkeypatch):
    monkeypatch.setattr(tasks, "_WAIT_SECONDS", 1)
    with pytest.raises(fastrec.ClusterError, match="all workers were lost"):
        fastrec.MF().fit(
            split[0], client=client, callback=lambda _: client.sync(client.cluster.workers[0].close)
        )


def test_files_that_differ_on_the_rating_name_the_flag_that_settles_it(client, tmp_path):
    (tmp_path / "1.json").write_text('{"user": 1, "item": 1}')
    (tmp_path / "2.json").write_text('{"user": 2, "item": 1, "liking": 4}')
    with pytest.raises(fastrec.DataError, match=r"1\.json but column 'liking'.*--rating-column"):
        read_on_cluster(client, tmp_path)
    with pytest.warns(fastrec.FastrecWarning, match="1 row with no rating"):
        ratings = read_on_cluster(client, tmp_path, rating="liking")
    assert ratings.by_user.row_range(0, 1).values.tolist() == [4]


@contextlib.contextmanager
def fold_in(client, version, folder):
    """Gives a function that starts a worker with an otherwise empty fastrec, or with none."""
    (folder / "fastrec.py").write_text(f"__version__ = {version!r}" if version else "import absent")
    command = [sys.executable, "-m", "distributed.cli.dask_worker", client.scheduler.address]
    command += ["--no-nanny", "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    with contextlib.ExitStack() as stack:

        def join(*_):
            if len(client.nthreads()) == 1:
                process = subprocess.Popen([*command, "--no-dashboard"], cwd=folder)
                stack.enter_context(process)
                stack.callback(process.kill)
                client.wait_for_workers(2, 60)

        yield join


def test_a_worker_with_another_version_is_refused_until_it_leaves(client, split, tmp_path):
    model = fastrec.Baseline().fit(split[0])
    with fold_in(client, "0.0.1", tmp_path) as join:
        join()
        for work in (
            lambda: fastrec.MF().fit(split[0], client=client),
            lambda: model.recommend(client=client),
            lambda: fastrec.compare(["mf"], split[0], client=client),
            lambda: fastrec.tune("mf", split[0], client=client),
        ):
            with pytest.raises(fastrec.ClusterError, match=r"127.0.0.1:\d+ has fastrec 0.0.1"):
                work()
    while len(client.nthreads()) > 1:
        time.sleep(0.01)
    pd.testing.assert_frame_equal(model.recommend(client=client), model.recommend())


def test_a_worker_with_another_version_may_not_join_a_fit(client, split, tmp_path):
    with (
        fold_in(client, "0.0.1", tmp_path) as join,
        pytest.raises(fastrec.ClusterError, match=r"has fastrec 0\.0\.1"),
    ):
        fastrec.MF(epochs=50).fit(split[0], client=client, callback=join)


def test_a_worker_without_fastrec_may_not_join_spread_jobs(client, tmp_path):
    results = tasks.spread(client, max, 0, ((number,) for number in range(500)))
    assert next(results) == 0
    with fold_in(client, None, tmp_path) as join:
        join()
        with pytest.raises(fastrec.ClusterError, match="has no fastrec"):
            list(results)
