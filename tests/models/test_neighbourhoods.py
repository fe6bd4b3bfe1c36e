"""`popular` and `item-knn` against their equations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastrec
from fastrec.data.csr import Csr
from fastrec.kernels.cpu import products
from tests.naive import preferences


def test_popular_counts_likes_follows_updates_and_is_the_yardstick(split):
    frame = split[0].to_frame()
    model = fastrec.Popular().fit(frame[5000:]).update(frame[:5000].assign(rating=5))
    model.update(frame[:5000]).update(([1], ["new"], [4]))
    likes = frame.query("rating >= 4")["item"].value_counts()
    assert model.predict(1, [*likes.index, "new"]).tolist() == [*likes, 1]
    result = fastrec.evaluate(model, split[1])
    assert result["ndcg"] == result["popularity_ndcg"] > 0


@pytest.mark.parametrize("neighbours", [7, 1000])
def test_item_knn_is_its_equation(neighbours):
    data = fastrec.synthetic_ratings(80, 50, 600, step=None)
    model = fastrec.ItemKNN(neighbours=neighbours, activity_damping=0.5, popularity_damping=0.1)
    matrix = preferences(data)
    activity, counts = (matrix != 0).sum(axis=1), (matrix != 0).sum(axis=0)
    scaled = matrix.clip(0) * activity[:, None] ** -0.25 * (1 + counts / 5) ** -0.5
    gram = scaled.T @ scaled * (1 - np.eye(len(counts)))
    np.put_along_axis(gram, np.argsort(-gram, kind="stable")[:, neighbours:], 0, axis=1)
    scales = counts**0.1 * (1 + counts / 5) ** -0.5
    wanted = gram * scales[:, None] / scales
    np.testing.assert_allclose(model.fit(data).weights_.to_scipy().toarray(), wanted, rtol=1e-5)
    np.testing.assert_allclose(
        model.predict(model.user_ids_, model.item_ids_[3]), matrix @ wanted[:, 3], rtol=1e-5
    )


@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 9), st.integers(1, 3))
def test_the_sparse_products_are_numpys(rows, middle, size, threads):
    rng = np.random.default_rng([rows, middle])
    left, right = (
        rng.integers(1, 4, shape) * (rng.random(shape) < 0.2)
        for shape in ((rows, middle), (middle, rows))
    )
    operands = [
        part for each in map(Csr.from_scipy, (left, right)) for part in (each.pattern, each.values)
    ]
    products.add_product(threads, *operands, out := np.ones((rows, rows), np.float32))
    np.testing.assert_array_equal(out, left @ right + 1)
    wanted = np.pad(left @ right * (1 - np.eye(rows)), ((0, 0), (0, size)))
    order = np.argsort(-wanted, kind="stable")[:, :size]
    columns, values = products.top_of_rows(threads, *operands, size)
    np.testing.assert_array_equal(values, np.take_along_axis(wanted, order, axis=1))
    np.testing.assert_array_equal(columns, np.where(values > 0, order, -1))
