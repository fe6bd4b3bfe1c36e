"""What is particular to the baseline and the factorisations."""

import numpy as np
import pytest

import fastrec
from fastrec.kernels.cpu import device
from fastrec.kernels.cpu.runtime import threads as sharing
from tests.support import assert_same_bits, bias_rmse, triples

NAMES = ["mf", "biased-svd", "pmf", "svd++"]


def rated(data):
    matrix = np.zeros(data.shape)
    matrix[data.user_codes, data.item_codes] = 1
    return matrix


def implicit_sums(data, implicit_factors):
    return rated(data) @ implicit_factors / np.sqrt(rated(data).sum(axis=1, keepdims=True))


@pytest.mark.parametrize("name", ["baseline", *NAMES])
def test_documented_formula_on_the_public_arrays(name, split):
    train = split[0]
    model, wanted = fastrec.create(name).fit(train), 0
    if name != "baseline":
        vectors = model.user_factors_
        if name == "svd++":
            vectors = vectors + implicit_sums(train, model.implicit_factors_)
        wanted = vectors @ model.item_factors_.T
    if name == "pmf":
        low, high = model.scale_
        wanted = low + (high - low) * (10 / (1 + np.exp(-wanted)) - 1) / 8
    elif name != "mf":
        wanted = wanted + model.mean_ + model.user_biases_[:, None] + model.item_biases_
    users, items = np.meshgrid(model.user_ids_, model.item_ids_, indexing="ij")
    got = model.predict(users.ravel(), items.ravel(), clip=False)
    np.testing.assert_allclose(got, wanted.ravel(), atol=1e-4)


@pytest.mark.parametrize("name", ["biased-svd", "svd++"])
def test_documented_loss(name):
    data, rng = fastrec.synthetic_ratings(20, 15, 120), np.random.default_rng(0)
    model = fastrec.create(name, factors=3, reg=0.2, vector_reg=1.5)
    point = {
        key: rng.standard_normal(array.shape) * ("biases" not in key)
        for key, array in model.initial_parameters(data).items()
    }
    items, wanted = point["item_factors"], 0
    if name == "svd++":
        vectors = point["user_vectors"]
        users = vectors - implicit_sums(data, point["implicit_factors"])
        wanted = 25 * np.sum(point["implicit_factors"] ** 2) + 1.5 * np.sum(users**2)
    else:
        vectors = users = point["user_factors"]
    targets = (data.values - data.values.mean()) / data.values.std()
    wanted += np.sum((targets - (vectors @ items.T)[data.user_codes, data.item_codes]) ** 2)
    wanted += 0.2 * (np.sum(users[data.user_codes] ** 2) + np.sum(items[data.item_codes] ** 2))
    wanted += 1.5 * (np.sum(users**2) + np.sum(items**2))
    assert model.loss_and_gradient(data, point)[0] == pytest.approx(wanted, 1e-6)


def test_baseline_reaches_the_ridge_solution():
    data = fastrec.synthetic_ratings(20, 15, 120)
    model = fastrec.Baseline(reg=2, epochs=200).fit(data)
    design = np.hstack(
        [np.eye(data.shape[0])[data.user_codes], np.eye(data.shape[1])[data.item_codes]]
    )
    centred = data.values - data.values.mean()
    exact = np.linalg.solve(design.T @ design + 2 * np.eye(sum(data.shape)), design.T @ centred)
    np.testing.assert_allclose(np.r_[model.user_biases_, model.item_biases_], exact, atol=1e-5)
    assert model.loss_history_[-1] == pytest.approx(np.mean((centred - design @ exact) ** 2), 1e-5)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "settings", [{"optimizer": "adam"}, {"calibrate": False}, {"factors": 130}], ids=str
)
def test_each_option_learns(name, settings, split):
    model = fastrec.create(name, **settings).fit(split[0])
    assert fastrec.evaluate(model, split[1])["rmse"] < 0.95 * bias_rmse(*split)
    assert (model.trust_ == 1) == ("calibrate" in settings)


@pytest.mark.parametrize("name", NAMES)
def test_a_heavy_penalty_is_stable_at_the_default_rate(name, split):
    model = fastrec.create(name, reg=300).fit(split[0])
    assert fastrec.evaluate(model, split[1])["rmse"] < 1.05 * split[1].values.std()


@pytest.mark.parametrize("name", NAMES)
def test_a_fine_grid_gives_the_same_bits_on_any_threads(name, split, monkeypatch):
    monkeypatch.setattr(device, "_BLOCK_RATINGS", 4)
    monkeypatch.setattr(sharing, "LEAST_TASK_WORK", 1000)
    models = [fastrec.create(name, threads=n, epochs=3).fit(split[0]) for n in (1, 2, 5, 16)]
    for model in models[1:]:
        assert_same_bits(models[0], model)


def test_one_user_or_item_with_most_of_the_ratings():
    ids = np.arange(1, 20_001)
    users, items = np.r_[ids * 0, ids], np.r_[ids, ids * 0]
    model = fastrec.BiasedSVD().fit((users, items, np.r_[4 + ids % 2, 1 + ids % 2]))
    assert model.predict(0, 1) > 4 > 2.5 > model.predict(1, 0)


@pytest.mark.parametrize("name", NAMES)
def test_validation_keeps_the_best_epoch(name, split):
    model = fastrec.create(name, patience=50).fit(split[0], validation=triples(split[1]))
    assert fastrec.evaluate(model, split[1])["rmse"] == min(model.validation_history_)
