"""Real worker processes on loopback."""

import json
import os
import pickle
import signal

import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import fastrec
from fastrec.cluster import outer_layers
from fastrec.cluster.reading import on_cluster, read_on_cluster
from fastrec.cluster.tasks import Workers
from fastrec.models import fitting
from fastrec.serving import top_n as ranking
from fastrec.storage import matrices
from tests.support import assert_same_bits, python, tasteful, triples

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=3, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def frame(split):
    return dask.dataframe.from_pandas(split[0].to_frame(), npartitions=10)


def rmse(model, test):
    return fastrec.evaluate(model, test, k=0)["rmse"]


@pytest.mark.parametrize("name", ["biased-svd", "svd++", "pmf", "dcf", "semi-ae-mf"])
def test_a_factorisation_is_as_accurate_as_on_one_machine(client, name):
    data, users, items = tasteful(300, 200, 20_000)
    train, test = data.with_features(users, items).split(0.2)
    model = fastrec.create(name, epochs=4 if name == "semi-ae-mf" else 10)
    local = model.clone().fit(train)
    assert rmse(model.fit(train, client=client), test) == pytest.approx(rmse(local, test), abs=0.01)
    np.testing.assert_allclose(model.loss_history_[-1], local.loss_history_[-1], 0.03)


@pytest.mark.parametrize(
    "model",
    [
        fastrec.Baseline(),
        fastrec.IAutoRec(hidden=(20, 5), epochs=2, batch_size=70),
        fastrec.UAutoRec(hidden=20, epochs=2, batch_size=100, objective="ranking"),
        fastrec.MF(objective="ranking", factors=5, epochs=2),
        fastrec.SemiAEMF(objective="ranking", factors=5, hidden=4, epochs=1),
    ],
    ids=repr,
)
def test_sums_over_the_workers_give_the_local_model(client, frame, split, model, tmp_path):
    model.fit(frame, client=client).save(tmp_path / "model")
    local, spread = model.clone().fit(split[0]), fastrec.load(tmp_path / "model")
    pd.testing.assert_frame_equal(spread.recommend(n=3), local.recommend(n=3), atol=1e-3)
    np.testing.assert_allclose(spread.loss_history_, local.loss_history_, 1e-4)


@pytest.mark.parametrize(
    "model",
    [fastrec.BiasedSVD(epochs=6), fastrec.UAutoRec(hidden=9, epochs=3, batch_size=100)],
    ids=repr,
)
def test_a_killed_worker_changes_no_bit(client, frame, model):
    def kill(epoch):
        if epoch.number == 2:
            os.kill(max(client.run(os.getpid).values()), signal.SIGKILL)

    before = set(client.run(os.getpid).values())
    whole = model.clone().fit(frame, client=client)
    assert_same_bits(model.fit(frame, client=client, callback=kill), whole)
    client.wait_for_workers(3)
    assert len(before - set(client.run(os.getpid).values())) == 1


def test_an_autoencoder_goes_back_to_its_checkpoint_and_reports_each_epoch_once(
    client, frame, tmp_path, monkeypatch
):
    def kill(epoch):
        seen.append(epoch.number)
        if epoch.number == 2:
            os.kill(max(client.run(os.getpid).values()), signal.SIGKILL)

    seen, model = [], fastrec.IAutoRec(hidden=9, epochs=3, batch_size=100)
    whole = model.clone().fit(frame, client=client)
    monkeypatch.setattr(outer_layers, "_MESSAGE_CELLS", 1000)
    assert_same_bits(model.fit(frame, client=client, callback=kill, checkpoint=tmp_path), whole)
    assert seen == [1, 2, 3]
    client.wait_for_workers(3)


def test_an_autoencoders_weights_stay_on_the_workers(client, monkeypatch):
    def submit(self, function, *arguments, **place):
        sent[-1] += sum(len(pickle.dumps(each)) for each in arguments if callable(each))
        return original(self, function, *arguments, **place)

    sent, original = [0], Workers.submit
    monkeypatch.setattr(Workers, "submit", submit)
    data, model = (
        fastrec.synthetic_ratings(4000, 20, 20_000),
        fastrec.IAutoRec(hidden=63, epochs=2, batch_size=10),
    )
    model.fit(data, client=client, callback=lambda _: sent.append(0))
    assert 0 < sent[1] < model.decoder_.nbytes / 10 < sent[0]


def test_a_fit_on_a_cluster_resumes_and_validates(client, frame, tmp_path):
    options = {"client": client, "validation": 0.1, "checkpoint": tmp_path, "resume": True}
    model = fastrec.BiasedSVD(epochs=5)
    model.fit(frame, callback=lambda epoch: epoch.number == 2, **options).fit(frame, **options)
    assert_same_bits(model, model.clone().fit(frame, client=client, validation=0.1))
    assert model.item_counts_.sum() == len(frame)


def test_a_folder_reads_like_one_file(client, tmp_path):
    header, parts = (
        "user,item,rating,time\n",
        ["1,x,5,9\n2,y,,1\n3,x,1,1\n", "1,x,2,3\n007,z,4,1\n", ""],
    )
    (tmp_path / "whole.csv").write_text(header + "".join(parts))
    (folder := tmp_path / "parts").mkdir()
    (folder / "_SUCCESS").touch()
    for number, part in enumerate(parts):
        (folder / f"{number}.csv").write_text(header + part)
    with pytest.warns(fastrec.FastrecWarning) as caught:
        spread, whole = on_cluster(client, folder), fastrec.read_ratings(tmp_path / "whole.csv")
    assert (len(caught), spread.missing, spread.duplicates) == (4, 1, 1)
    assert spread.users.labels.tolist() == whole.users.labels.tolist() == ["1", "3", "007"]
    assert (spread.by_user.row_range(0, 3).to_scipy() != whole.by_user.to_scipy()).nnz == 0
    (folder / "3.csv").write_text(header + "1,x,five,1\n")
    with pytest.raises(fastrec.DataError, match=r"3\.csv, line 2: the rating 'five'"):
        on_cluster(client, folder)


def test_a_large_history_lies_beside_the_model_in_shards(
    client, frame, split, tmp_path, monkeypatch
):
    whole = fastrec.BiasedSVD(epochs=2).fit(frame, client=client)
    monkeypatch.setattr(fitting, "MOST_FETCHED_HISTORY", 100)
    monkeypatch.setattr(matrices, "SHARD_ENTRIES", 4000)
    model, path = whole.clone().fit(frame, client=client), tmp_path / "model"
    pd.testing.assert_frame_equal(model.recommend(client=client), whole.recommend())
    with pytest.raises(fastrec.ClusterError, match="use save"):
        pickle.loads(pickle.dumps(model)).recommend(1)
    model.save(path)
    fastrec.load(path).update(([7, "new"], [1, 2], [5, 1])).save(path)
    whole.update(([7, "new"], [1, 2], [5, 1]))
    loaded, users = fastrec.load(path), [200, "new", 7, 1, 300]
    pd.testing.assert_frame_equal(loaded.recommend(users, 200), whole.recommend(users, 200))
    np.testing.assert_array_equal(loaded.recommend_array(9), whole.recommend_array(9))
    assert fastrec.evaluate(loaded, split[1]) == fastrec.evaluate(whole, split[1])

    reader = fastrec.load(path)
    fastrec.Baseline().fit(split[1], client=client).save(path)  # which has other shards
    pd.testing.assert_frame_equal(reader.recommend(), whole.recommend())
    reader.save(path)

    first, *others = sorted((tmp_path / "model.history").iterdir())
    assert len(others) > 3
    first.write_bytes(others[0].read_bytes())
    with pytest.raises(fastrec.ModelFileError, match="damaged"):
        fastrec.load(path).recommend()
    first.unlink()
    with pytest.raises(fastrec.ModelFileError, match="move the two together"):
        fastrec.load(path)
    whole.save(path)
    assert list(tmp_path.iterdir()) == [path]


def test_an_update_does_not_guess_the_order_of_ratings_that_a_cluster_read(client, tmp_path):
    rows = pd.DataFrame({"user": [1, 2], "item": [1, 1], "rating": [5, 1], "time": [10, 20]})
    frame = dask.dataframe.from_pandas(rows, npartitions=2)
    fastrec.Baseline().fit(frame, client=client).save(tmp_path / "model")
    model = fastrec.load(tmp_path / "model")
    with pytest.raises(fastrec.DataError, match="cannot tell which rating is the later"):
        model.update(([1], [1], [3], [15]))
    assert model.update(([1, 3], [1, 1], [3, 3], [20, 15])).item_counts_.tolist() == [3]
    with pytest.warns(fastrec.FastrecWarning, match="1 rating older"):
        fastrec.Baseline().fit(rows, client=client).update(([1], [1], [3], [5]))


def test_lists_comparisons_and_tuning_spread(client, split, monkeypatch):
    monkeypatch.setattr(ranking, "BLOCK_CELLS", 3000)
    model = fastrec.Blend(members=["ease", "mf"], weights=[1, 1]).fit(split[0])
    pd.testing.assert_frame_equal(model.recommend(client=client), model.recommend())
    tables = [
        fastrec.compare(["mf", "pmf"], split[0], folds=2, client=each) for each in (client, None)
    ]
    pd.testing.assert_series_equal(tables[0]["rmse"], tables[1]["rmse"])
    result = fastrec.tune("pmf", split[0], trials=8, validation=split[1], client=client)
    assert len({str(trial.settings) for trial in result.trials}) == 8
    assert rmse(result.model.fit(split[0]), split[1]) == pytest.approx(result.best.validation_error)


def test_what_a_cluster_cannot_do_is_named(client, frame):
    for name in ("ease", "bayes-mf"):
        with pytest.raises(fastrec.SettingError, match="one machine"):
            fastrec.create(name).fit(frame, client=client)
    with pytest.raises(fastrec.SettingError, match="needs client="):
        fastrec.MF().fit(frame)
    with pytest.raises(fastrec.ClusterError, match="must be a dask"):
        fastrec.MF().fit(frame, client="tcp://127.0.0.1:1")


def test_auto_chooses_among_what_a_cluster_can_fit(client, frame):
    model = fastrec.Auto(epochs=2, time_budget=0.005).fit(frame, client=client)
    assert [member["model"] for member in model.settings_["members"]] == ["svd++"]


def test_the_command_line(client, frame, split, tmp_path):
    frame.to_parquet(tmp_path / "parts")
    fit = "cli.py", "fit", "--model", "mf", "--epochs", 3, "--data", tmp_path / "parts", "--json"
    python(*fit, "--scheduler", client.scheduler.address, "--out", tmp_path / "model")
    assert_same_bits(
        fastrec.load(tmp_path / "model"), fastrec.MF(epochs=3).fit(frame, client=client)
    )
    result = python(*fit, "--workers", 2, "--test", 0.1)
    assert json.loads(result.stdout)["rmse"] < triples(split[0])[2].std()
    assert [line.split()[0] for line in result.stderr.splitlines() if "compil" not in line] == [
        "read",
        "role",
        "column",
        "example",
        "ignored",
        "holding",
    ]


@pytest.mark.filterwarnings("ignore::fastrec.FastrecWarning")
def test_a_log_has_the_kind_and_the_roles_of_a_local_read_and_is_summed(client, tmp_path):
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.integers(9, size=(200, 2)), columns=["user", "item"], dtype="Int64")
    log = log.assign(title="ware " + log.item.astype(str), n=np.sort(rng.zipf(1.7, 200)), price=2)
    log.loc[::50, "user"] = None
    (folder := tmp_path / "parts").mkdir()
    for number, part in enumerate((log[:100], log[100:])):  # the first alone has no tail
        part.to_csv(folder / f"{number}.csv", index=False)
    local, spread = fastrec.as_ratings(log), read_on_cluster(client, folder)
    assert (spread.kind, spread.guests, spread.duplicates) == ("events", 4, 0)
    for field in ("columns", "ignored", "example", "titles", "rated"):
        assert getattr(spread, field) == getattr(local, field)
    for each in (spread, on_cluster(client, local)):
        matrix, wanted = each.by_user.row_range(0, 9), local.pairs().by_user
        np.testing.assert_equal((matrix.indices, matrix.values), (wanted.indices, wanted.values))
    assert read_on_cluster(client, folder, True).columns["rating"] == "n"


@pytest.mark.filterwarnings("ignore:.*earlier ratings")
@pytest.mark.parametrize("source", ["file", "frame"])
def test_events_count_as_on_one_machine(client, tmp_path, source):
    rng = np.random.default_rng(0)
    columns = {"user": (0, 30), "item": (0, 12), "quantity": (-2, 40)}
    log = pd.DataFrame({name: rng.integers(*ends, 600) for name, ends in columns.items()})
    log.to_csv(tmp_path / "log.csv", index=False)
    data = tmp_path / "log.csv" if source == "file" else log
    for model in (fastrec.MF(factors=4, reg=0.05), fastrec.Baseline()):
        here, there = model.clone().fit(log), model.fit(data, client=client)
        pairs = log["user"], log["item"]
        np.testing.assert_allclose(there.predict(*pairs), here.predict(*pairs), atol=1e-3)
