"""Every gradient against finite differences in float64, through the code that training uses."""

import itertools

import numpy as np
import pytest

import fastrec
from tests.support import tasteful

ACTIVATIONS = ["identity", "sigmoid", "tanh", "relu"]
AUTORECS = [
    fastrec.IAutoRec(hidden=hidden, activation=inner, output_activation=outer, batch_size=5)
    for hidden, inner, outer in itertools.product([5, (5, 3), (4, 17, 3)], ACTIVATIONS, ACTIVATIONS)
] + [
    fastrec.UAutoRec(hidden=150, noise=0),
    fastrec.UAutoRec(hidden=(16, 32), noise=0.5, batch_size=100),
    fastrec.UAutoRec(hidden=6, residual=False),
    fastrec.IAutoRec(hidden=6, residual=False, output_activation="sigmoid", reg=0),
]
FACTORISATIONS = [
    kind(factors=factors, reg=0.3, optimizer=optimizer)
    for kind in (fastrec.MF, fastrec.BiasedSVD, fastrec.PMF, fastrec.SVDPlusPlus)
    for factors, optimizer in ((1, "sgd"), (14, "adam"), (40, "sgd"))
]
OTHERS = [
    fastrec.SemiAEMF(factors=3, hidden=5, beta=0.4, gamma=3),
    fastrec.SemiAEMF(factors=17, hidden=(16, 4), reg=0.3, optimizer="adam"),
    fastrec.SemiAE(hidden=(5, 3), encodes="user"),
    fastrec.SemiAE(hidden=140),
    fastrec.DCF(factors=3, coupling=2),
    fastrec.DCF(factors=18),
    fastrec.SemiAE(hidden=(5, 3), objective="ranking"),
    fastrec.UAutoRec(hidden=20, objective="ranking"),
    fastrec.MF(factors=18, objective="ranking"),
    fastrec.SemiAEMF(factors=18, hidden=(5, 3), beta=0.4, gamma=3, objective="ranking"),
]


@pytest.fixture(scope="module")
def data():
    """Some users have no row of features."""
    _, users, items = tasteful(14, 11, 70)
    return fastrec.synthetic_ratings(14, 11, 70, seed=2).with_features(users[4:], items)


def random_point(model, data, rng):
    start = model.initial_parameters(data)
    return {name: rng.normal(0, 0.2, array.shape) for name, array in start.items()}


@pytest.mark.parametrize("model", AUTORECS + FACTORISATIONS + OTHERS, ids=repr)
def test_gradient_matches_finite_differences(model, data):
    rng = np.random.default_rng(0)
    point = random_point(model, data, rng)
    _, gradients = model.loss_and_gradient(data, point)
    assert gradients.keys() == point.keys()
    for name, gradient in gradients.items():
        assert gradient.dtype == np.float64
        assert gradient.any(), name
        for _ in range(2):
            step = 1e-6 * rng.standard_normal(gradient.shape)
            above, below = (
                model.loss_and_gradient(data, point | {name: point[name] + sign * step})[0]
                for sign in (1, -1)
            )
            assert np.sum(gradient * step) == pytest.approx((above - below) / 2, 1e-5, 1e-12), name


@pytest.mark.parametrize("model", AUTORECS[-4:] + FACTORISATIONS[2::3] + OTHERS, ids=repr)
def test_float32_agrees_with_float64(model, data):
    point = random_point(model, data, np.random.default_rng(0))
    exact_loss, exact = model.loss_and_gradient(data, point)
    loss, gradients = model.loss_and_gradient(data, point, dtype=np.float32)
    assert loss == pytest.approx(exact_loss, 1e-5)
    for name, gradient in gradients.items():
        assert gradient.dtype == np.float32
        np.testing.assert_allclose(gradient, exact[name], 1e-3, 1e-3)


def test_parameters_of_the_wrong_shape_are_refused(data):
    model = fastrec.IAutoRec(hidden=4)
    point = model.initial_parameters(data) | {"decoder": np.zeros((2, 2))}
    with pytest.raises(fastrec.SettingError, match="names and shapes"):
        model.loss_and_gradient(data, point)
