"""Order and recency: recent popularity, weighted histories, `next-item` and sessions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastrec
from fastrec.kernels.cpu import grouping, products
from tests import naive
from tests.support import wandering


@pytest.fixture(scope="module")
def log():
    return wandering()


def test_popular_fades_its_counts_and_now_is_the_latest_time(tmp_path):
    rows = pd.DataFrame({"user": [*"aabc"], "item": [*"xyxz"], "time": [0, 10, 20, 20]})
    model = fastrec.Popular(half_life=10).fit(rows)
    assert model.predict("a", [*"xyz"]).tolist() == [1.25, 0.5, 1]
    model.update(pd.DataFrame({"user": ["a", "d"], "item": ["x", "w"], "time": [30, 40]}))
    model.update((["d"], ["y"])).save(tmp_path / "model")
    for each in (model, fastrec.load(tmp_path / "model")):
        assert each.predict("a", [*"xyzw"]).tolist() == [0.75, 1.125, 0.25, 1]


def trending(drifts):
    rng = np.random.default_rng(0)
    times = np.sort(rng.integers(0, 1000, 4000))
    items = (rng.geometric(0.2, 4000) + drifts * (times // 25)) % 60
    return pd.DataFrame({"user": rng.integers(0, 600, 4000), "item": items, "time": times})


def test_the_half_life_follows_the_drift_and_needs_a_shared_clock():
    assert 0 < fastrec.Popular().fit(trending(True)).settings_["half_life"] < 100
    assert fastrec.Popular().fit(trending(False)).settings_["half_life"] == 0
    places = trending(True).drop_duplicates(["user", "item"])
    places["time"] = places.groupby("user").cumcount()
    assert fastrec.Popular().fit(places).settings_["half_life"] == 0
    assert fastrec.ItemKNN().fit(places).settings_["split"] == "last"


@pytest.mark.filterwarnings("ignore::fastrec.FastrecWarning")
@pytest.mark.parametrize("name", ["mf", "item-knn"])
def test_recent_popularity_is_the_yardstick_and_the_list_of_a_user_without_history(name):
    train, test = fastrec.as_ratings(trending(True)).split(0.1, by="time")
    model, popular = fastrec.create(name).fit(train), fastrec.Popular().fit(train)
    wanted = fastrec.evaluate(popular, test)["ndcg"]
    assert fastrec.evaluate(model, test)["popularity_ndcg"] == wanted
    assert wanted > 2 * fastrec.evaluate(fastrec.Popular(half_life=0).fit(train), test)["ndcg"]
    for _ in range(2):
        wanted = popular.recommend("?", 3)
        assert model.recommend([5, "?"], 3)["item"][3:].tolist() == wanted["item"].tolist()
        assert model.recommend_for([], 3)["item"].tolist() == wanted["item"].tolist()
        assert model.predict("?", wanted["item"]).tolist() == wanted["score"].tolist()
        model.update(test), popular.update(test)


@pytest.mark.parametrize("name", ["ease", "item-knn", "graph-filter", "next-item"])
def test_the_recency_is_chosen_on_later_rows_and_weighs_the_history(name, log):
    model = fastrec.create(name, split="last").fit(log)
    assert model.settings_["recency"] >= 0.5
    for history in ([10, 60], [60, 10]):
        assert abs(model.recommend_for(history, 1)["item"].item() - history[-1]) < 10
    if name != "next-item":
        assert fastrec.create(name, split="random").fit(log).settings_["recency"] == 0


def test_an_age_counts_the_later_items_and_is_shared_within_a_basket():
    rows = pd.DataFrame({"user": [*"aaaabbb"], "item": [0, 1, 2, 3, 0, 4, 2]})
    model = fastrec.EASE(reg=1, recency=2).fit(rows.assign(time=[9, 5, 5, 1, 1, 2, 3]))
    history = np.array([[1, 2.5**-2, 2.5**-2, 4**-2, 0], [3**-2, 0, 1, 0, 2**-2]])
    scores = model.predict(np.repeat([*"ab"], 5), [*range(5)] * 2)
    np.testing.assert_allclose(scores, (history @ model.weights_).ravel(), atol=1e-6)


@given(st.integers(1, 80), st.integers(1, 12), st.integers(1, 6), st.integers(1, 3))
def test_the_transitions_are_numpys(events, count, size, threads):
    rng = np.random.default_rng([events, count])
    users, items = (rng.integers(0, top, events, np.int32) for top in (4, count))
    users.sort()
    window = np.array([0, 1, 0, 4, 2], np.float32)
    log = products.Sequences(users, items, *grouping.group(1, items, count))
    columns, values = products.top_transitions(threads, log, window, size)
    got, wanted = np.zeros((count, count + 1)), naive.transitions(users, items, window, count)
    np.put_along_axis(got, columns, np.where(columns >= 0, values, 0), axis=1)
    np.testing.assert_array_equal(got[:, :-1], wanted * naive.is_among_largest(wanted, size))


def test_next_item_is_its_equation():
    rows = wandering(60, 16, 14).to_frame().sort_values(["user", "timestamp"])
    model = fastrec.NextItem(factors=5, mix=0.5, fading=0.5, backward=0.25).fit(rows)
    forward = 0.5 ** np.arange(10)
    window = np.r_[0.25 * forward[::-1], 0, forward]
    counts = naive.transitions(rows["user"].to_numpy(), rows["item"].to_numpy(), window, 16)
    sums = 10 + counts.sum(axis=1, keepdims=True)
    normal = counts * (1 - np.eye(16)) / np.sqrt(sums * sums.T)
    vectors, scales = np.linalg.svd(normal)[2][:5], sums**-0.5 * sums.T**0.35
    np.testing.assert_allclose(model.weights_.to_scipy().toarray(), normal * scales, 1e-4)
    low_rank = model.source_factors_ @ model.item_factors_.T
    np.testing.assert_allclose(low_rank, 0.5 * normal @ vectors.T @ vectors * scales, atol=1e-4)


def test_a_log_of_sessions_needs_no_flag(tmp_path):
    rows = wandering().to_frame()
    rows["timestamp"] += 10_000 * rows["user"]  # so no session is on both sides of any date
    rows = rows.rename(columns={"user": "SessionID"})[["timestamp", "item", "SessionID"]]
    rows.to_csv(tmp_path / "clicks.csv", index=False)
    model = fastrec.Auto().fit(fastrec.read_ratings(tmp_path / "clicks.csv"))
    assert 60 < model.recommend_for([20, 21, 59, 60], 1)["item"].item() < 64


@pytest.mark.parametrize("name", ["mf", "graph-filter", "next-item", "reranker", "auto"])
def test_a_log_in_which_nobody_comes_back_still_fits(name):
    rows = trending(False)[:600].assign(user=range(600))
    assert len(fastrec.create(name).fit(rows).recommend(0)) == 10
