"""`semi-ae-mf` under the ranking objective, and lists of items known by their features alone."""

import numpy as np
import pandas as pd
import pytest

import fastrec
from tests.support import tasteful

NEW = [100, 101, 102, 103, 104, 105]
ITEMS = pd.DataFrame({"shelf": ["even", "odd"] * 53})


@pytest.fixture(scope="module")
def clicks():
    """Each user mostly takes the items whose number has their own parity. Nobody took the `NEW`."""
    same = np.add.outer(np.arange(200), np.arange(100)) % 2 == 0
    taken = np.random.default_rng(0).random(same.shape) < np.where(same, 0.3, 0.05)
    return fastrec.as_ratings(np.nonzero(taken)).with_features(items=ITEMS)


@pytest.fixture(scope="module")
def model(clicks):
    return fastrec.SemiAEMF().fit(clicks)


@pytest.mark.parametrize("members", [None, ["semi-ae-mf", "ease"]], ids=str)
def test_new_items_are_listed_by_their_features(model, clicks, members):
    if members:
        model = fastrec.Blend(members=members, weights=[0.5, 0.5]).fit(clicks)
    for user in (0, 1):
        listed = model.recommend(user, 7, candidates=[*NEW, *NEW])
        assert listed["item"].tolist() == NEW[user::2] + NEW[1 - user :: 2]
        np.testing.assert_allclose(listed["score"], model.predict(user, listed["item"]), atol=1e-5)
    assert model.recommend_for([1, 3, 5, 7], 3, candidates=NEW)["item"].tolist() == NEW[1::2]
    assert model.recommend(0, candidates=[100, 102], exclude=[100])["item"].tolist() == [102]
    assert model.item_ids_[100:].tolist() == NEW
    assert set(NEW) < set(model.recommend(0, 200)["item"])


def test_a_candidate_without_features_is_left_out(model):
    with pytest.warns(fastrec.FastrecWarning, match="left out 1 candidate"):
        assert model.recommend(0, candidates=[100, 999])["item"].tolist() == [100]
    assert model.recommend_array(0, 1, candidates=[100])[0].tolist() == [100]


def test_new_items_are_listed_after_an_update_and_from_a_file(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = fastrec.load(tmp_path / "model")
    assert loaded.recommend(0, candidates=NEW).equals(model.recommend(0, candidates=NEW))
    loaded.update((["ann"] * 5, [1, 3, 5, 7, 101])).save(tmp_path / "model")
    for each in (loaded, fastrec.load(tmp_path / "model")):
        assert each.recommend("ann", 2, candidates=NEW)["item"].tolist() == [103, 105]


def random_point(model, data):
    rng, start = np.random.default_rng(0), model.initial_parameters(data)
    return {name: rng.normal(size=array.shape) for name, array in start.items()}


def test_beta_of_zero_leaves_the_loss_and_gradient_of_mf():
    data = tasteful(14, 11, 70)[0]
    shared = {"factors": 3, "reg": 0.1, "vector_reg": 2.0, "objective": "ranking"}
    whole, plain = fastrec.SemiAEMF(beta=0, hidden=4, **shared), fastrec.MF(**shared)
    point = random_point(whole, data)
    loss, gradients = whole.loss_and_gradient(data, point)
    part = {name: point[name] for name in plain.initial_parameters(data)}
    wanted_loss, wanted = plain.loss_and_gradient(data, part)
    assert loss == pytest.approx(wanted_loss, 1e-12)
    for name, gradient in gradients.items():
        np.testing.assert_allclose(gradient, wanted.get(name, 0), atol=1e-10, err_msg=name)


def test_the_loss_is_the_documented_one():
    data = fastrec.as_ratings(([0, 0, 1, 2, 2], [0, 1, 1, 2, 3]))
    settings = {"factors": 3, "hidden": 4, "reg": 0.0, "vector_reg": 0.0, "network_reg": 0.0}
    model = fastrec.SemiAEMF(beta=0.5, gamma=6, unseen_weight=0.2, **settings)
    point, taken = random_point(model, data), np.zeros(data.shape)
    taken[data.user_codes, data.item_codes] = 1

    def errors(targets, scores):
        return np.sum(np.where(targets, 1, 0.2) * (targets - scores) ** 2)

    wanted = errors(taken, point["user_factors"] @ point["item_factors"].T)
    for side, targets in (("user", taken), ("item", taken.T)):
        point[f"{side}_weights1"] *= 0  # so that every code is the sigmoid of the bias
        code = 1 / (1 + np.exp(-point[f"{side}_bias1"]))
        scores = point[f"{side}_decoder"] @ code + point[f"{side}_decoder_bias"]
        mapped = np.append(code, 1) @ point[f"{side}_mapping"]
        wanted += 0.5 * errors(targets, scores) + 3 * np.sum(
            (point[f"{side}_factors"] - mapped) ** 2
        )
    assert model.loss_and_gradient(data, point)[0] == pytest.approx(wanted, 1e-6)
