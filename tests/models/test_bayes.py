"""The Gibbs sampler against posteriors known in closed form, and what is kept of its samples."""

import numpy as np
import pytest
import scipy.stats

import fastrec
from fastrec.data.csr import Csr
from fastrec.data.training_data import TrainingData
from fastrec.kernels.cpu.device import Cpu
from fastrec.kernels.layout import Evidence, Rule, pad
from fastrec.models.bayesian import priors, sampler
from fastrec.models.bayesian.low_rank_mean import LowRankMean
from fastrec.training.parameters import Weights
from tests.support import triples

CPU = Cpu(1)


def sparse(matrix):
    rows, columns = (each.astype(np.int32) for each in np.nonzero(matrix))
    return Csr.grouped(rows, columns, matrix[rows, columns], matrix.shape)


def assert_moments(samples, mean, covariance, tolerance):
    whitened = (samples - mean) @ np.linalg.cholesky(np.linalg.inv(covariance))
    np.testing.assert_allclose(whitened.mean(axis=0), 0, atol=tolerance)
    np.testing.assert_allclose(np.cov(whitened.T), np.eye(len(mean)), atol=tolerance)


def test_the_noise_is_standard_normal():
    noise = np.zeros((20_000, 16))
    CPU.gaussian(noise, 10, 1, 2)
    assert scipy.stats.kstest(noise[:, :10].ravel(), "norm").pvalue > 0.01
    assert_moments(noise[:, :10], np.zeros(10), np.eye(10), 0.04)


@pytest.mark.parametrize("overrelaxation", [0, sampler.OVERRELAXATION])
def test_a_vector_has_the_posterior_of_bayesian_regression(overrelaxation):
    rng, copies = np.random.default_rng(0), 20_000
    design, ratings, centre = rng.normal(size=(6, 3)), rng.normal(size=6), rng.normal(size=3)
    design[:, 0], prior = 1, np.array([[2, 0.5, 0], [0.5, 1, 0], [0, 0, 3]])
    matrix = sparse(np.tile(ratings, (copies, 1)))
    evidence = Evidence(
        matrix.pattern, matrix.values, pad(design, float), np.zeros(6), np.full(copies, 1.5)
    )
    square, (noise, draws) = np.pad(prior, (0, 13)), np.zeros((2, copies, 16))
    for sweep in range(20):
        CPU.gaussian(noise, 3, 0, sweep)
        pull = pad(np.tile(prior @ centre, (copies, 1)), float)
        CPU.draw_vectors(evidence, square, 3, overrelaxation, noise, pull, draws, np.zeros(copies))
    covariance = np.linalg.inv(prior + 1.5 * design.T @ design)
    mean = covariance @ (prior @ centre + 1.5 * design.T @ ratings)
    assert_moments(draws[:, :3], mean, covariance, 0.04)


def chain(vectors, features, settled, sweeps):
    """The prior's draws for fixed vectors: each sweep's precision, intercept and slopes."""
    weights, units = Weights(CPU, np.float64, Rule.SGD, 0), vectors.shape[1]
    prior = priors.VectorPrior(len(vectors), units, features, weights, 0.5, 0.0)
    vectors, buffers = pad(vectors, float), np.zeros((2, len(vectors), 16))
    for sweep in range(sweeps):
        precision = prior.draw(vectors, priors.Draws(weights, sweep), settled, *buffers)
        yield precision[:units, :units], np.vstack(prior.state()[1:])[:, :units]


def test_the_mean_and_precision_have_the_normal_wishart_posterior():
    vectors = np.random.default_rng(0).normal(size=(12, 2)) @ [[1, 0.8], [0, 0.5]] + [2, -1]
    precisions, means = map(np.array, zip(*chain(vectors, [], True, 4000), strict=True))
    mean = vectors.sum(axis=0) / 13
    scatter = np.diag([30 * 0.7 * 0.5, 0.7]) + vectors.T @ vectors - 13 * np.outer(mean, mean)
    np.testing.assert_allclose(
        precisions.mean(axis=0), (2 + 30 + 12) * np.linalg.inv(scatter), 0.04
    )
    assert_moments(means[:, 0], mean, scatter / (13 * (44 - 2 - 1)), 0.1)


def test_the_slopes_have_the_posterior_of_ridge_regression():
    rng = np.random.default_rng(0)
    features, vectors = (
        rng.normal(size=(15, 3)) * (rng.random((15, 3)) < 0.7),
        rng.normal(size=(15, 1)),
    )
    slopes = np.array([each[:, 0] for _, each in chain(vectors, [sparse(features.T)], False, 4000)])
    design = np.column_stack([np.ones(15), features])
    system = design.T @ design + np.diag([1, 5, 5, 5])
    mean = np.linalg.solve(system, design.T @ vectors[:, 0])
    assert_moments(slopes, mean, np.linalg.inv(10 * system), 0.1)


def test_a_summary_is_the_best_of_its_rank():
    rng = np.random.default_rng(0)
    old, new = ([rng.normal(size=(rows, 4)).astype("f") for rows in (30, 20)] for _ in range(2))
    weights = rng.uniform(0.5, 2, 30).astype("f"), rng.uniform(0.5, 2, 20).astype("f")
    users, items = LowRankMean(*old, weights).including(*new, 0.25)
    mean = (0.75 * old[0] @ old[1].T + 0.25 * new[0] @ new[1].T) * np.outer(*weights)
    left, values, right = np.linalg.svd(mean)
    wanted = left[:, :4] * values[:4] @ right[:4] / np.outer(*weights)
    np.testing.assert_allclose(users @ items.T, wanted, atol=1e-4)


def test_the_stored_form_is_the_mean_prediction_and_averaged_factors_are_not(split):
    known = TrainingData.of(split[0])
    chain = sampler.Sampler(known, Weights(CPU, np.float32, Rule.SGD, 0), 7, 16, 1000)
    kept = []
    for sweep in range(1000):
        chain.run_epoch(sweep)
        kept.append([side.vectors.astype(float) for side in chain.sides])

    def scores(users, items):
        return users[:, :1] + items[:, 0] + users[:, 1:] @ items[:, 1:].T

    exact = sum(scores(*sample) for sample in kept[100:]) / 900
    averaged = scores(*(np.mean(side, axis=0) for side in zip(*kept[100:], strict=True)))
    arrays = chain.learned()
    stored = arrays["user_factors"] @ arrays["item_factors"].T / known.scale.spread
    assert np.std(stored - exact) < min(0.02, np.std(averaged - exact) / 2)


def test_the_file_does_not_grow_with_the_samples_and_defines_the_predictions(split):
    short, long = (fastrec.BayesMF(epochs=epochs).fit(split[0]) for epochs in (20, 100))
    assert short.user_factors_.shape == long.user_factors_.shape == (300, 32)
    wanted = long.mean_ + long.user_factors_ @ long.item_factors_[0]
    np.testing.assert_allclose(long.predict(long.user_ids_, 1, clip=False), wanted, atol=1e-5)


@pytest.mark.parametrize("name", ["bayes-mf", "blend"])
def test_intervals_cover_and_are_wider_for_noisy_and_unknown_users(name):
    data = fastrec.synthetic_ratings(400, 200, 30_000, noise=0.3, step=None)
    users, items, values = triples(data)
    values = values + np.random.default_rng(0).normal(0, 0.7 * (users % 2))
    train, test = fastrec.as_ratings((users, items, values)).split(0.2)
    model, (users, items, values) = fastrec.create(name).fit(train), triples(test)
    predictions, deviations = model.predict(users, items, return_std=True)
    np.testing.assert_array_equal(predictions, model.predict(users, items))
    for part in (users % 2 == 0, users % 2 == 1):
        assert 0.87 < np.mean((abs(predictions - values) < 1.645 * deviations)[part]) < 0.93
    assert deviations[users % 2 == 1].mean() > 1.5 * deviations[users % 2 == 0].mean()
    with pytest.warns(fastrec.FastrecWarning):
        assert model.predict("?", 1, return_std=True)[1] > deviations.mean()
    assert np.isnan(model.predict("?", 1, unknown="nan", return_std=True)).all()


def test_other_models_say_which_has_an_uncertainty(split):
    with pytest.raises(fastrec.SettingError, match="needs bayes-mf"):
        fastrec.Baseline().fit(split[0]).predict(1, 1, return_std=True)
