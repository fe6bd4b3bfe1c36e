"""Items that have features and no ratings."""

import numpy as np
import pandas as pd
import pytest

import fastrec
from fastrec.models.registry import MODELS
from tests.models_by_kind import KINDS, fitted, small

READERS = [kind for kind in KINDS if MODELS[kind[0]].takes_features]
EVERY_READER = pytest.mark.parametrize("kind", READERS, ids=str)
NEW = pd.DataFrame({"genres": ["g1|any", "g2|any"], "title": ["Ada", "Bee"]}, index=["a", "b"])


@pytest.mark.parametrize("kind", [kind for kind in READERS if kind != ("auto", ())], ids=str)
def test_they_neither_vanish_nor_flood_the_lists(kind):
    model = fitted(kind)
    unrated, lists = model.item_ids_[model.item_counts_ == 0], model.recommend()
    assert set(range(1, 21)) <= set(unrated)
    assert 0.02 < lists["item"].isin(unrated).mean() < 0.12
    assert lists["item"].tolist() == model.item_ids_[model.recommend_array()[0].ravel()].tolist()
    plain = model.recommend("u3", candidates=[1, 2, 3], popularity=0)
    np.testing.assert_allclose(
        plain["score"], model.predict("u3", plain["item"], clip=False), atol=1e-4
    )
    assert len(model.similar_items(1)) == 10


@EVERY_READER
def test_update_adds_them_and_a_file_keeps_them(kind, tmp_path):
    model = fitted(kind).update(item_features=NEW[:1])
    model.update((["u1", "u2"], [2, "c"], [5, 4]), item_features=NEW[1:])
    assert model.item_ids_[-3:].tolist() == ["a", "c", "b"]
    assert dict(model.titles_) == {"a": "Ada", "b": "Bee"}
    twin = NEW[1:].rename({"b": "twin"})
    assert model.predict("u3", "b") == pytest.approx(
        model.predict("u3", "twin", item_features=twin), abs=1e-4
    )
    model.save(tmp_path / "model")
    pd.testing.assert_frame_equal(
        fastrec.load(tmp_path / "model").recommend(n=200), model.recommend(n=200), atol=1e-4
    )


def test_a_new_items_neighbours_are_of_its_genre():
    model = fastrec.BayesMF(epochs=40).fit(small()).update(item_features=NEW)
    features = small().item_features
    genres = features.for_ids(model.similar_items("a", 5)["item"].to_numpy()).to_scipy().toarray()
    assert len(np.unique(genres, axis=0)) == 1
    assert genres.any()


def test_a_model_without_item_features_says_so():
    model = fitted(("mf", ()))
    with pytest.raises(fastrec.DataError, match="without item features"):
        model.update((["u1"], ["a"], [5]), item_features=NEW)
    assert "a" not in model.item_ids_.tolist()
