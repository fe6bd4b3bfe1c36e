"""What is particular to AutoRec: its equations, its update rule and its defaults."""

import tracemalloc

import numpy as np
import pytest

import fastrec
from fastrec.kernels.layout import Rule
from fastrec.models.autoencoder.network import DENSE_RATE, FIRST_RATE
from fastrec.training.calibration import estimate_trust
from tests import naive
from tests.support import bias_rmse, triples

BOTH = pytest.mark.parametrize("kind", [fastrec.IAutoRec, fastrec.UAutoRec])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def dense_rows(kind, data):
    """The ratings with a row for each thing that `kind` encodes, and NaN where there is none."""
    matrix = np.full(data.shape, np.nan)
    matrix[data.user_codes, data.item_codes] = data.values
    return matrix.T if kind.side else matrix


@BOTH
@pytest.mark.parametrize("residual", [True, False])
def test_documented_equations_give_the_predictions(kind, residual, split):
    train, _ = split
    model = kind(hidden=(24, 12), residual=residual, epochs=5).fit(train)
    ratings = dense_rows(kind, train)
    biases = model.user_biases_[:, None] + model.item_biases_
    biases = residual * (biases.T if kind.side else biases)
    inputs = ratings  # already 1 to 5
    if residual:
        counts = np.isfinite(ratings).sum(axis=1, keepdims=True)
        left = np.clip((ratings - model.mean_ - biases) / model.spread_, -3, 3)
        inputs = 2 * np.sqrt(counts.mean() / counts) * (left + 0.9)
    codes = sigmoid(np.nan_to_num(inputs) @ model.weights1_ + model.bias1_)
    codes = sigmoid(codes @ model.weights2_ + model.bias2_)
    np.testing.assert_allclose(model.codes_, codes, atol=1e-5)

    network = model.trust_ * (codes @ model.decoder_.T + model.decoder_bias_)
    wanted = model.mean_ + biases + model.spread_ * network
    users, items = np.meshgrid(model.user_ids_, model.item_ids_, indexing="ij")
    got = model.predict(users.ravel(), items.ravel(), clip=False).reshape(train.shape)
    np.testing.assert_allclose(got, wanted.T if kind.side else wanted, atol=1e-4)


@BOTH
def test_loss_is_the_papers_on_observed_ratings_only(kind):
    data = fastrec.synthetic_ratings(20, 15, 120)
    model = kind(hidden=6, residual=False, noise=0, reg=3.0, batch_size=4)
    point = model.initial_parameters(data)
    ratings = dense_rows(kind, data)
    codes = sigmoid(np.nan_to_num(ratings) @ point["weights1"] + point["bias1"])
    targets = (ratings - np.nanmean(ratings)) / np.nanstd(ratings)
    errors = targets - codes @ point["decoder"].T - point["decoder_bias"]
    penalty = 1.5 * (np.sum(point["weights1"] ** 2) + np.sum(point["decoder"] ** 2))
    assert model.loss_and_gradient(data)[0] == pytest.approx(np.nansum(errors**2) + penalty, 1e-6)


@pytest.mark.parametrize("hidden", [20, (20, 7, 9)])
@pytest.mark.parametrize(("optimizer", "rate"), [("adam", 0.01), ("sgd", 0.001)])
def test_fused_steps_equal_the_plain_gradient_and_update_rule(hidden, optimizer, rate):
    data = fastrec.synthetic_ratings(20, 15, 120)
    model = fastrec.IAutoRec(hidden=hidden, residual=False, noise=0, batch_size=15, epochs=3)
    model.set_params(optimizer=optimizer, learning_rate=rate)
    state = {name: (value, 0, 0) for name, value in model.initial_parameters(data).items()}
    for number in (1, 2, 3):
        point = {name: value for name, (value, *_) in state.items()}
        for name, gradient in model.loss_and_gradient(data, point)[1].items():
            rate_multiplier = (
                FIRST_RATE if name == "weights1" else DENSE_RATE if "weights" in name else 1
            )
            now = rate * rate_multiplier * (4 - number) / 3
            state[name] = naive.step(Rule[optimizer.upper()], *state[name], gradient, now, number)
    model.fit(data)
    for name, (value, *_) in state.items():
        np.testing.assert_allclose(getattr(model, f"{name}_"), value, atol=2e-5, err_msg=name)


@BOTH
def test_held_out_ratings_never_reach_the_encoder(kind, split):
    train, test = split
    users, items, values = triples(test)
    models = [
        kind(hidden=16, epochs=1).fit(train, validation=(users, items, held_out))
        for held_out in (values, 6 - values)
    ]
    np.testing.assert_array_equal(models[0].codes_, models[1].codes_)


@pytest.mark.parametrize(
    "settings",
    [
        {"activation": "tanh"},
        {"activation": "relu"},
        {"activation": "identity"},
        {"output_activation": "sigmoid"},
        {"output_activation": "tanh"},
        {"output_activation": "relu"},
        {"hidden": (100, 50, 100)},
        {"optimizer": "sgd"},
        {"noise": 0},
    ],
    ids=str,
)
def test_each_option_learns_with_the_other_settings_at_default(settings, split):
    train, test = split
    model = fastrec.IAutoRec(**settings).fit(train)
    assert fastrec.evaluate(model, test)["rmse"] < 0.95 * bias_rmse(train, test)


def test_nothing_has_the_size_of_users_times_items():
    fastrec.IAutoRec(epochs=1).fit(fastrec.synthetic_ratings(20, 15, 120))  # compiles
    ids = np.arange(100_000)
    tracemalloc.start()
    model = fastrec.IAutoRec(epochs=1).fit((ids, ids[::-1], ids % 5 + 1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.settings_["hidden"] < 32
    assert peak < len(ids) ** 2 / 10


@pytest.mark.parametrize("truth", [0, 0.5, 1])
def test_trust_finds_the_useful_share_of_a_correction(truth):
    corrections, noise = np.random.default_rng(0).standard_normal((2, 5000))
    assert estimate_trust(truth * corrections + noise, corrections) == pytest.approx(
        truth, abs=0.04
    )
