"""`popular` and the item-to-item models against their equations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastrec
from fastrec.data.csr import Csr
from fastrec.data.training_data import TrainingData
from fastrec.kernels.cpu import products
from fastrec.kernels.cpu.device import Cpu
from fastrec.kernels.layout import Link
from fastrec.models.item_item.graph import ItemGraph
from fastrec.models.item_item.spectrum import refine
from fastrec.training import memory
from tests import naive


def test_popular_counts_likes_follows_updates_and_is_the_yardstick(split):
    frame = split[0].to_frame()
    model = fastrec.Popular().fit(frame[5000:]).update(frame[:5000].assign(rating=5))
    model.update(frame[:5000]).update(([1], ["new"], [4]))
    likes = frame.query("rating >= 4")["item"].value_counts()
    assert model.predict(1, [*likes.index, "new"]).tolist() == [*likes, 1]
    result = fastrec.evaluate(model, split[1])
    assert result["ndcg"] == result["popularity_ndcg"] > 0


@pytest.mark.parametrize("share", [0, 0.25])
@pytest.mark.parametrize("neighbours", [7, 1000])
def test_item_knn_is_its_equation(neighbours, share):
    data = fastrec.synthetic_ratings(80, 50, 600, step=None)
    settings = {"activity_damping": 0.5, "popularity_damping": 0.2, "popularity_weight": share}
    model = fastrec.ItemKNN(neighbours=neighbours, **settings).fit(data)
    matrix, gram, scales = naive.item_graph(data, 0.5, 0.2)
    weights = gram * naive.is_among_largest(gram, neighbours) * scales
    np.testing.assert_allclose(model.weights_.to_scipy().toarray(), weights, rtol=1e-5)
    liked = fastrec.Popular().fit(data).likes_ / len(matrix)
    assert_scores(model, (1 - share) * matrix @ weights + share * liked)


def assert_scores(model, wanted):
    """Both of pairs and in lists."""
    users, items = np.indices(wanted.shape).reshape(2, -1)
    scores = model.predict(model.user_ids_[users], model.item_ids_[items])
    np.testing.assert_allclose(scores, wanted.ravel(), 1e-3, 3e-4)
    listed = model.recommend_array(n=5, include_seen=True)[1]
    np.testing.assert_allclose(listed, -np.sort(-wanted)[:, :5], 1e-3, 3e-4)


@pytest.mark.parametrize("shape", [(80, 48), (25, 48)], ids=str)
def test_graph_filter_is_its_equation(shape):
    data = fastrec.synthetic_ratings(*shape, 600, step=None)
    settings = {"factors": 33, "mix": 0.7, "neighbours": 7, "popularity_weight": 0.25}
    model = fastrec.GraphFilter(**settings).fit(data)  # its 48 columns span every item
    matrix, gram, scales = naive.item_graph(data, 0.6, 0.12)
    values, vectors = (each[..., :-34:-1] for each in np.linalg.eigh(gram))
    left_over = (gram - vectors * values @ vectors.T) * naive.is_among_largest(gram, 7)
    weights = vectors * (values / (1 + values)) @ vectors.T + 0.7 / (1 + values[-1]) * left_over
    low_rank = model.history_weights_[:, None] * model.item_factors_ @ model.item_factors_.T
    np.testing.assert_allclose(low_rank + model.weights_.to_scipy(), weights * scales, atol=2e-4)
    liked = fastrec.Popular().fit(data).likes_ / len(matrix)
    assert_scores(model, 0.75 * matrix @ (weights * scales) + 0.25 * liked)


def test_the_leading_eigenvalues_are_found_under_a_far_larger_one():
    data = fastrec.synthetic_ratings(400, 300, 60_000, step=None)
    graph = ItemGraph.of(TrainingData.of(data), 0.6)
    vectors = np.random.default_rng(0).standard_normal((300, 80), np.float32)
    wanted = np.linalg.eigvalsh(naive.item_graph(data, 0.6, 0)[1])[::-1]
    assert wanted[0] > 100 * wanted[40]
    np.testing.assert_allclose(
        refine(graph.by_user, graph.by_item, Cpu(1), vectors, (1, 2, 2))[:40], wanted[:40], 0.03
    )
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(80), atol=1e-2)


def test_graph_filter_chooses_a_rank_that_suits_the_data():
    rng = np.random.default_rng(0)

    def rank_for(tastes):
        users = np.repeat(np.arange(1500), 10)
        items = users % tastes + tastes * rng.integers(0, 1200 // tastes, len(users))
        return fastrec.GraphFilter(mix=0).fit((users, items)).settings_["factors"]

    assert rank_for(4) < 60 < rank_for(100)


@pytest.mark.parametrize("shape", [(60, 40), (40, 60)], ids=str)
def test_both_of_eases_systems_give_one_model(shape):
    data = fastrec.synthetic_ratings(*shape, 700)
    one, other = (fastrec.EASE(reg=3, system=each).fit(data) for each in ("items", "users"))
    np.testing.assert_allclose(other.weights_, one.weights_, atol=1e-5)
    assert other.loss_history_ == pytest.approx(one.loss_history_, 1e-4)
    assert_scores(other, naive.preferences(data) @ one.weights_)
    smaller = "users" if shape[0] < shape[1] else "items"
    assert fastrec.EASE().settings_for(data)["system"] == smaller


def test_ease_is_limited_by_memory_and_not_by_the_items(monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 10**9)
    ids = np.arange(200_000)
    wide = fastrec.EASE(reg=5).fit((ids % 40, ids % 100_003))
    assert len(wide.recommend(0)) == len(wide.similar_items(0)) == 10
    with pytest.raises(fastrec.TooLargeError, match="weights_ for 100,003 items"):
        wide.weights_  # noqa: B018
    with pytest.raises(fastrec.TooLargeError, match="use graph-filter"):
        fastrec.EASE().fit((ids % 40_000, ids % 30_001))


def test_a_long_history_takes_no_quadratic_work_and_keeps_its_weight():
    users = np.r_[np.zeros(300_000, int), 1, 1]
    model = fastrec.ItemKNN(neighbours=2, popularity_weight=0)
    assert model.fit((users, np.r_[:300_000, 5, 9])).similar_items(5, 1)["item"].item() == 9
    left, right = Csr.from_scipy(np.ones((12, 1))), Csr.from_scipy(np.ones((1, 12)))
    columns, values = products.top_of_rows(1, product_of(left, right), 12, 4)
    assert set(values[columns >= 0]) == {3}
    assert set((columns >= 0).sum(axis=1)) == {3}  # of the four, one is on the diagonal


def product_of(left, right):
    return products.Product(left.pattern, left.values, right.pattern, right.values)


def sparse_integers(rng, shape, low, share=0.2):
    return rng.integers(low, 4, shape) * (rng.random(shape) < share)


@given(st.integers(1, 60), st.integers(1, 30), st.integers(1, 9), st.integers(1, 3))
def test_the_largest_entries_of_a_product_are_numpys(rows, middle, size, threads):
    rng = np.random.default_rng([rows, middle])
    left, right = (sparse_integers(rng, shape, 1) for shape in ((rows, middle), (middle, rows)))
    product = product_of(*map(Csr.from_scipy, (left, right)))
    columns, values = products.top_of_rows(threads, product, size, rows)
    got = np.zeros((rows, rows + 1))
    np.put_along_axis(got, columns, np.where(columns >= 0, values, 0), axis=1)
    np.testing.assert_array_equal(
        got[:, :-1], left @ right * naive.is_among_largest(left @ right, size)
    )


@given(st.integers(1, 20), st.integers(1, 40), st.integers(1, 9), st.booleans())
def test_the_entries_and_lists_of_a_product_are_numpys(rows, items, n, has_bonus):
    rng = np.random.default_rng([rows, items])
    left, right = (sparse_integers(rng, shape, -2) for shape in ((rows, 9), (9, items)))
    product, scratch = product_of(*map(Csr.from_scipy, (left, right))), products.Scratch(items)
    products.add_product(2, product, out := np.ones((rows, items), np.float32))
    np.testing.assert_array_equal(out, left @ right + 1)

    some = Csr.from_scipy(sparse_integers(rng, (rows, items), 1))
    products.add_entries(2, product, scratch, some.pattern, out := some.values.copy())
    np.testing.assert_array_equal(
        out, some.values + (left @ right)[some.entry_rows(), some.indices]
    )

    weights, shares = (rng.integers(1, 4, size).astype(np.float32) for size in (rows, items))
    prior = products.Prior(weights, shares, np.argsort(-shares, kind="stable").astype(np.int32))
    offsets = rng.choice([0, 2 * has_bonus, -np.inf], items).astype(np.float32)
    filters = offsets[None], np.inf if has_bonus else 0.0, some.pattern
    scores = left @ right + np.outer(weights, shares)
    wanted = naive.top_items(Link(), scores, offsets, some.pattern, n := min(n, items))
    np.testing.assert_array_equal(
        products.top_items(2, product, scratch, prior, *filters, n), wanted
    )
