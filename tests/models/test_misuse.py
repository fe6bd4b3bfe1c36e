"""Settings, arguments and subclasses are taken for what they are, or refused."""

import copy
import pickle

import numpy as np
import pytest

import fastrec
from fastrec.commands import main
from fastrec.kernels.cpu.device import Cpu
from tests.support import assert_same_bits, triples


@pytest.fixture(scope="module")
def model(split):
    return fastrec.BiasedSVD().fit(split[0])


def test_minus_one_thread_means_all_cores(model, split):
    wanted, twin = model.predict(1, range(1, 50)), copy.copy(model).set_params(threads=-1)
    np.testing.assert_array_equal(twin.predict(1, range(1, 50)), wanted)
    assert_same_bits(twin.fit(split[0]), model)


@pytest.mark.parametrize("threads", [0, -2, 1.5, "2", True, 10**6])
def test_bad_threads_are_refused_wherever_they_are_used(model, split, threads):
    model = copy.copy(model).set_params(threads=threads)
    for use in (
        lambda: model.predict(1, 1),
        lambda: model.recommend(1),
        lambda: model.recommend_array(1),
        lambda: model.recommend_for([1]),
        lambda: model.similar_items(1),
        lambda: model.update(([1], [1], [3])),
        lambda: model.settings_for(split[0]),
        lambda: fastrec.evaluate(model, split[1]),
        lambda: fastrec.as_ratings(([1], [1], [3]), threads=threads),
    ):
        with pytest.raises(fastrec.SettingError, match="threads must be"):
            use()
    with pytest.raises(fastrec.SettingError, match="1 or more threads"):
        Cpu(-1)


def test_a_mapping_is_not_read_as_its_keys(model):
    for method in (model.recommend, model.recommend_array):
        with pytest.raises(fastrec.DataError, match="not a mapping"):
            method({2: [124]})


def test_an_exclusion_that_excludes_nothing_is_named(model, tmp_path, monkeypatch, capsys):
    with pytest.warns(fastrec.FastrecWarning, match="excluded nothing"):
        model.recommend(1, exclude="stock.txt")
    monkeypatch.chdir(tmp_path)
    model.save("model")
    (tmp_path / "stock.txt").write_text("1\n2\n")
    for flags in ("--items", "--user"):
        with pytest.raises(SystemExit):
            main.run(["recommend", "model", *flags.split(), "stock.txt"])
        assert "stock.txt is a file" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["item_factors_", "user_ids_", "mean_"])
def test_what_was_learned_cannot_be_assigned(model, name):
    for each in (model, pickle.loads(pickle.dumps(model))):
        with pytest.raises(fastrec.ReadOnlyError, match=name):
            setattr(each, name, getattr(each, name) * 0)
        with pytest.raises(ValueError, match="read-only"):
            each.item_factors_[:] = 0


class Gloomy(fastrec.BiasedSVD):
    def predict(self, users, items, **options):
        return super().predict(users, items, **options) - 1

    def recommend(self, users=None, n=10, **options):
        return super().recommend(users, n, candidates=range(1, 9), **options)


def test_evaluate_measures_what_a_subclass_gives(model, split):
    gloomy, (users, items, values) = Gloomy().fit(split[0]), triples(split[1])
    result = fastrec.evaluate(gloomy, split[1])
    assert result["mae"] == pytest.approx(np.mean(abs(model.predict(users, items) - 1 - values)))
    liked = split[1].to_frame().query("rating >= 4")
    hits = gloomy.recommend(liked["user"].unique()).merge(liked, on=["user", "item"])
    assert result["precision"] == pytest.approx(len(hits) / liked["user"].nunique() / 10)
    assert result["coverage"] == 8 / 200


def test_a_blend_does_not_fit_a_subclass_as_its_parent(split):
    with pytest.raises(fastrec.SettingError, match="would ignore Gloomy's own predict"):
        fastrec.Blend(members=[Gloomy(), "pmf"]).fit(split[0])
