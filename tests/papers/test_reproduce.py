import json

import pytest

import fastrec
from fastrec.commands import main
from fastrec.papers import protocol
from fastrec.papers.result_cache import ResultCache
from tests.support import rows, tasteful


@pytest.fixture
def fits(monkeypatch):
    """The training and the test rows of every fit that an experiment makes."""
    made = []

    def evaluate(model, test, k):
        made.append((int(model.item_counts_.sum()), set(rows(test))))
        return fastrec.evaluate(model, test, k=k)

    monkeypatch.setattr(protocol, "evaluate", evaluate)
    return made


@pytest.mark.parametrize("paper", ["autorec", "semi-ae-mf"])
def test_an_interrupted_experiment_resumes_to_the_same_tables(
    paper, fits, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(protocol, "CANDIDATES", protocol.CANDIDATES[:2])
    data, users, _ = tasteful(40, 30, 500)
    data.to_frame().to_csv(tmp_path / "ratings.csv", index=False)
    users.rename_axis("user").to_csv(tmp_path / "users.csv")
    files = "--data", tmp_path / "ratings.csv", "--user-features", tmp_path / "users.csv"
    line = ["reproduce", paper, "--runs", "1", "--json", "--out", str(tmp_path), *map(str, files)]
    main.run(line)
    first = capsys.readouterr()
    assert "run 1 of 1" in first.err

    cache = (tmp_path / "fits.jsonl").read_text().splitlines()
    (tmp_path / "fits.jsonl").write_text("\n".join(cache[:-2])[:-5])
    fits.clear()
    main.run(line)
    assert capsys.readouterr().out == first.out
    assert len(fits) == 3

    tables = json.loads(first.out)
    [[rmse], *_] = next(iter(tables["models"].values())).values()
    assert f"{rmse:.4f}" in (tmp_path / "tables.md").read_text()
    assert {path.stem for path in tmp_path.glob("*.png")} == tables.keys() - {"models"}


def test_tuning_never_sees_the_test_rows(fits, tmp_path):
    data = tasteful(40, 30, 500)[0]
    run = protocol.Run(data, 0.8, 3, ResultCache(tmp_path / "fits", data), {})
    run.tuned_rmse(protocol.Entry("mf"))
    *tuning, (trained, test) = fits
    assert (trained, test) == (400, set(rows(data.split(0.2, 3)[1])))
    assert len(tuning) == len(protocol.CANDIDATES)
    assert all(count == 360 and not validation & test for count, validation in tuning)


def test_results_for_other_data_are_not_recalled(tmp_path):
    data, users, _ = tasteful(40, 30, 500)
    sets = data, data.with_features(users), data
    recalled = [
        ResultCache(tmp_path / "fits", each).recall("a", lambda n=n: n)
        for n, each in enumerate(sets)
    ]
    assert recalled == [0, 1, 0]
