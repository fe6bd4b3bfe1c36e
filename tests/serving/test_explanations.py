"""What accounts for a score, and the vectors whose dot product it is."""

import faiss
import numpy as np
import pytest

import fastrec
from tests.models_by_kind import EVERY_KIND, fitted, small
from tests.naive import preferences
from tests.support import triples

OWN_MODEL = "together"
NO_DOT_PRODUCT = {"pmf", "ease", "item-knn", "graph-filter", "next-item", "reranker", OWN_MODEL}


@EVERY_KIND
@pytest.mark.filterwarnings("ignore:.*fallback prediction")
def test_contributions_are_of_the_history_and_add_up(kind):
    model, (users, items, _) = fitted(kind), triples(small())
    model.update((["u5", "u5"], ["late", 21], [5, 4]))
    lists = model.recommend("u5", 3, explain=True)
    for item, because in zip(lists["item"], lists["because"], strict=True):
        table = model.explain("u5", item)
        assert set(table["item"]) == {*items[users == "u5"].tolist(), "late", 21}
        assert table["contribution"].is_monotonic_decreasing
        strongest = table["contribution"][0]
        if strongest > 1e-6:
            assert table.set_index("item")["contribution"][because] == pytest.approx(
                strongest, 1e-4
            )
        members = {model.name, *(each["model"] for each in model.settings_.get("members", ()))}
        if not members & {"popular", "reranker", OWN_MODEL}:
            own, unknown = model.predict(["u5", "?"], item, clip=False)
            rates = model.settings_.get("objective") != "ranking"
            assert table["contribution"].sum() == pytest.approx(own - rates * unknown, abs=1e-4)
    assert set(model.recommend_for([30, 44], 5, explain=True)["because"].dropna()) <= {30, 44}
    with pytest.raises(fastrec.UnknownIdError, match="the user 'x'"):
        model.explain("x", 30)


@pytest.mark.parametrize("system", ["items", "users"])
def test_eases_contributions_are_the_terms_of_its_sum(system):
    model = fastrec.EASE(reg=5, system=system).fit(small())
    table = model.explain(model.user_ids_[2], model.item_ids_[7]).sort_values("item")
    terms = preferences(small())[2] * model.weights_[:, 7]
    np.testing.assert_allclose(
        table["contribution"], terms[preferences(small())[2] != 0], atol=1e-5
    )


def test_any_other_scorer_is_asked_without_each_item(monkeypatch):
    model = fastrec.ItemKNN(popularity_weight=0.0).fit(small())
    wanted = model.explain("u5", 30)
    monkeypatch.setattr(type(model.predictor.scorer), "contributions", fastrec.Scorer.contributions)
    got = model.explain("u5", 30).set_index("item").loc[wanted["item"]]
    np.testing.assert_allclose(got["contribution"], wanted["contribution"], atol=1e-5)


@pytest.mark.parametrize("name", ["biased-svd", "pmf", "mf", "u-autorec"])
def test_the_strongest_item_is_of_the_same_taste(name):
    rng = np.random.default_rng(0)
    likes = rng.random((300, 4)) < 0.5  # four genres, and an item's is its number modulo 4
    users, items = np.nonzero(rng.random((300, 40)) < 0.6)
    stars = np.where(likes[users, items % 4], 5, 1)
    ranking = {"objective": "ranking"} if name in ("mf", "u-autorec") else {}
    lists = (
        fastrec.create(name, **ranking)
        .fit((users, items, stars))
        .recommend(range(40), 1, explain=True)
    )
    lists = lists[likes[lists["user"], lists["item"] % 4]]
    assert np.mean(lists["because"] % 4 == lists["item"] % 4) > 0.8


@EVERY_KIND
def test_faiss_finds_our_lists_in_the_vectors(kind):
    model = fitted(kind).update((["new", "new", "u5"], [30, "late", "late"], [5, 4, 5]))
    members = {model.name, *(each["model"] for each in model.settings_.get("members", ()))}
    if members & NO_DOT_PRODUCT:
        with pytest.raises(fastrec.SettingError, match="not a dot product"):
            model.vectors()
        return
    users, items = model.vectors(popularity=0.5)
    assert (len(users), len(items)) == (len(model.user_ids_), len(model.item_ids_))
    (index := faiss.IndexFlatIP(items.shape[1])).add(items)
    scores, found = index.search(users, 5)
    positions, wanted = model.recommend_array(n=5, include_seen=True, popularity=0.5)
    np.testing.assert_allclose(scores, wanted, atol=1e-4)
    is_clear = (
        np.diff(model.recommend_array(n=6, include_seen=True, popularity=0.5)[1]).max(1) < -1e-4
    )
    np.testing.assert_array_equal(found[is_clear], positions[is_clear])
    users, items = model.vectors()
    positions, scores = model.recommend_array("new", 1)
    assert users[-1] @ items[positions[0]] == pytest.approx(scores[0], abs=1e-4)
