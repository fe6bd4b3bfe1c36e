"""The models that take features, and cold start."""

import numpy as np
import pandas as pd
import pytest

import fastrec
from fastrec.data.csr import Csr
from fastrec.models.factorisation.dcf_learner import Denoising
from fastrec.models.factorisation.semi_ae_mf_learner import BIAS_STRENGTH
from fastrec.models.registry import MODELS
from fastrec.serving.embedding.cold_start import ColdStart
from tests.models_by_kind import RATERS, brief, create_for_ratings
from tests.support import assert_same_bits, tasteful, triples


@pytest.fixture(
    scope="module",
    params=[name for name in MODELS if MODELS[name].takes_features],
)
def name(request):
    return request.param


@pytest.fixture
def rates(name):
    if name not in RATERS:
        pytest.skip(f"{name} only ranks, and so has no RMSE")


@pytest.fixture(scope="module")
def world():
    """Ratings, both feature tables, and the ratings of users and items below 20 held out."""
    data, users, items = tasteful(300, 200, 20_000)
    ids = triples(data)
    return data.take(np.minimum(*ids[:2]) >= 20), data.take(np.minimum(*ids[:2]) < 20), users, items


@pytest.fixture(scope="module")
def model(name, world):
    train, _, users, items = world
    return create_for_ratings(name).fit(train, user_features=users, item_features=items)


@pytest.mark.usefixtures("rates")
def test_cold_ids_are_predicted_from_their_features(model, world):
    train, cold, *_ = world
    result = fastrec.evaluate(model, cold)
    assert result["unseen"] == len(cold)
    assert result["rmse"] < 0.8 * fastrec.evaluate(fastrec.Baseline().fit(train), cold)["rmse"]
    errors = model.predict(*triples(cold)[:2], unknown="error") - cold.values
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(result["rmse"], 1e-12)


def test_features_given_to_predict_act_like_those_given_to_fit(model, world):
    _, _, users, items = world
    wanted = model.predict([3, 3, 50, 50], [5, 60, 5, 60])
    later = {
        "user_features": users.loc[[3, 4]].set_axis(["new", 50]),  # a known id keeps its own
        "item_features": items.loc[[5]].set_axis(["fresh"]),
    }
    got = model.predict(["new", 3, 50, 50], ["fresh", 60, 5, 60], **later)
    np.testing.assert_allclose(got, wanted, atol=1e-6)
    with pytest.raises(fastrec.UnknownIdError):
        model.predict("new", 60, unknown="error")


def test_an_unseen_category_is_scored_without_it(model):
    users = pd.DataFrame({"group": ["unheard of", None], "age": 30}, ["a", "b"])
    first, second = model.predict(["a", "b"], 60, user_features=users)
    assert first == second


def test_the_encoding_and_the_table_are_saved(model, world, tmp_path):
    model.save(tmp_path / "model")
    loaded, later = fastrec.load(tmp_path / "model"), world[2].set_axis(world[2].index + 1000)
    pairs = [3, 1003, 50], [5, 5, 60]
    wanted = model.predict(*pairs, user_features=later)
    np.testing.assert_array_equal(loaded.predict(*pairs, user_features=later), wanted)


def test_neither_threads_nor_the_order_of_feature_rows_change_a_bit(name, world):
    train, _, users, items = world
    model = brief(name, threads=2).fit(train, user_features=users, item_features=items)
    for threads in (1, 5):
        data = train.with_features(users[::-1], items[::-1])
        assert_same_bits(model, brief(name, threads=threads).fit(data))


@pytest.mark.parametrize("side", ["user_features", "item_features"])
@pytest.mark.usefixtures("rates")
def test_a_rare_feature_on_one_side_with_rows_missing(name, world, side, tmp_path):
    matrix = np.zeros((100, 3))
    matrix[42, 1] = 1e6
    create_for_ratings(name).fit(world[0], **{side: matrix}).save(tmp_path / "model")
    model = fastrec.load(tmp_path / "model")
    assert fastrec.evaluate(model, world[0])["rmse"] < 0.6 * world[0].values.std()
    assert np.isfinite(model.predict([3, 42], [42, 3], unknown="nan")).sum() == 1


@pytest.mark.usefixtures("rates")
def test_features_help_on_sparse_ratings(name):
    data, users, items = tasteful(1500, 600, 15_000)
    train, test = data.with_features(users, items).split(0.2)
    with_them = create_for_ratings(name).fit(train)
    without = create_for_ratings(name).fit(train, user_features=False, item_features=False)
    assert fastrec.evaluate(with_them, test)["rmse"] < fastrec.evaluate(without, test)["rmse"]


def test_features_that_cannot_be_used_are_refused(name, world):
    train, _, users, _ = world
    with pytest.raises(fastrec.DataError, match="no id of the user features"):
        create_for_ratings(name).fit(train, user_features=users.set_axis(users.index + 1000))
    with pytest.raises(fastrec.DataError, match="fitted without user features"):
        fastrec.create(name, epochs=1).fit(train).predict(1, 1, user_features=users)
    with pytest.raises(fastrec.SettingError, match="takes no features"):
        fastrec.BiasedSVD().fit(train, user_features=users)


def test_beta_of_zero_gives_the_factorisations_loss_and_gradient_alone():
    data, users, items = tasteful(14, 11, 70)
    data, rng = data.with_features(users, items), np.random.default_rng(0)
    shared = {"factors": 3, "reg": 0.0, "vector_reg": 2.0}
    whole, plain = fastrec.SemiAEMF(beta=0, hidden=4, **shared), fastrec.BiasedSVD(**shared)
    point = {
        key: rng.normal(size=start.shape) for key, start in whole.initial_parameters(data).items()
    }
    loss, gradients = whole.loss_and_gradient(data, point)
    part = {key: point[key] for key in plain.initial_parameters(data)}
    wanted_loss, wanted = plain.loss_and_gradient(data, part)
    assert loss == pytest.approx(wanted_loss, 1e-12)
    assert len(gradients) == len(wanted) + 14
    for key, gradient in gradients.items():
        np.testing.assert_allclose(gradient, wanted.get(key, 0), atol=1e-12, err_msg=key)


def test_gamma_weighs_the_documented_mapping_terms():
    data, rng = tasteful(14, 11, 70)[0], np.random.default_rng(0)
    models = [fastrec.SemiAEMF(beta=0.5, gamma=gamma, hidden=4, factors=3) for gamma in (0, 6)]
    point = {
        key: rng.normal(size=start.shape)
        for key, start in models[0].initial_parameters(data).items()
    }
    wanted = 0
    for side in ("user", "item"):
        point[f"{side}_weights1"] *= 0  # so that every code is the sigmoid of the bias
        code = np.append(1 / (1 + np.exp(-point[f"{side}_bias1"])), 1)
        wanted += np.sum((point[f"{side}_factors"] - code @ point[f"{side}_mapping"]) ** 2)
        wanted += BIAS_STRENGTH * np.sum(
            (point[f"{side}_biases"] - code @ point[f"{side}_bias_mapping"]) ** 2
        )
    without, with_them = (model.loss_and_gradient(data, point)[0] for model in models)
    assert with_them - without == pytest.approx(3 * wanted)


@pytest.mark.parametrize("factors", [2, 20], ids=["plain", "more factors than users"])
def test_dcfs_closed_forms_zero_the_gradient_of_its_loss(factors):
    data, rng = tasteful(14, 11, 70)[0], np.random.default_rng(0)
    features = (rng.random((15, 5)) < 0.6) * [1, 1, 0, 1, 1]  # one is 0 for everyone
    features[:, 0] = 1
    data, model = (
        data.with_features(users=features),
        fastrec.DCF(factors=factors, coupling=0.7, noise=0.4),
    )
    point = {
        key: rng.normal(size=start.shape) for key, start in model.initial_parameters(data).items()
    }
    x, vectors = features[data.users.labels].T, point["user_factors"]
    terms, cross = Denoising(x @ x.T, 0.7, 0.6), x @ vectors
    for key, best in {
        "user_denoiser": terms.best_denoiser(point["user_projection"], cross),
        "user_projection": terms.best_projection(
            point["user_denoiser"], cross, vectors.T @ vectors
        ),
    }.items():
        assert abs(model.loss_and_gradient(data, point)[1][key]).max() > 1
        np.testing.assert_allclose(
            model.loss_and_gradient(data, point | {key: best})[1][key], 0, atol=1e-8
        )


def test_dcfs_loss_is_the_mean_over_every_corruption():
    rng = np.random.default_rng(0)
    x, vectors, denoiser, projection = (
        rng.normal(size=s) for s in ((3, 6), (6, 2), (3, 3), (3, 2))
    )
    wanted = 0.7 * np.sum((projection @ vectors.T - denoiser @ x) ** 2)
    for kept in map(np.array, np.ndindex(2, 2, 2)):
        wanted += np.prod(np.where(kept, 0.6, 0.4)) * np.sum(
            (x - denoiser @ (x * kept[:, None])) ** 2
        )
    got = Denoising(x @ x.T, 0.7, 0.6).loss(denoiser, projection, x @ vectors, vectors.T @ vectors)
    assert got == pytest.approx(wanted)


def test_cold_start_is_a_weighted_ridge_regression():
    rng = np.random.default_rng(0)
    x, vectors, counts = rng.random((50, 4)), rng.normal(size=(50, 3)), rng.integers(1, 99, 50)
    matrix = Csr(np.arange(51) * 4, np.tile(np.arange(4, dtype=np.int32), 50), x.ravel(), 4)
    fitted = ColdStart.of(matrix, vectors, counts, np.ones(3))
    weights = np.sqrt(counts) / np.sqrt(counts).mean()
    centred = x - np.average(x, 0, weights)
    wanted = np.linalg.solve(
        centred.T * weights @ centred + 25 * np.eye(4), centred.T * weights @ vectors
    )
    np.testing.assert_allclose(fitted.slopes, wanted, atol=1e-9)
    np.testing.assert_allclose(np.average(fitted.vectors(matrix), 0, weights), 1)
