"""A fit that goes on from an earlier one, or from the user's own parameters."""

import numpy as np
import pytest

import fastrec
from tests.models_by_kind import EVERY_KIND, fitted, small, unfitted
from tests.support import assert_same_bits, bias_rmse, triples


@pytest.fixture(scope="module")
def arrival(split):
    """When each training row comes, from 0 to 1. The ids that come late sort before the others."""
    users, items, _ = triples(split[0])
    times = np.random.default_rng(0).random(len(users)) * 0.97
    return np.where((users <= 6) | (items <= 3), 0.99, times)


def error(model, test):
    measures = fastrec.evaluate(model, test)
    return measures.get("rmse") or 1 - measures["ndcg"]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in ("baseline", "biased-svd", "mf", "pmf", "svd++", "dcf")),
        *((name, {"hidden": 31}) for name in ("semi-ae-mf", "i-autorec", "u-autorec")),
        ("bayes-mf", {}),
        ("mf", {"objective": "ranking"}),
        ("u-autorec", {"objective": "ranking", "hidden": 31}),
        ("graph-filter", {}),
    ],
    ids=str,
)
def test_a_few_epochs_reach_a_cold_fits_quality(name, settings, split, arrival):
    (train, test), model = split, fastrec.create(name, **settings)
    yesterday, cold = model.clone().fit(train.take(arrival < 0.95)), model.clone().fit(train)
    warm = model.clone().fit(train, warm_start=yesterday)
    assert error(warm, test) < error(cold, test) + 0.012
    assert len(warm.loss_history_) <= max(len(cold.loss_history_) / 3, 2)
    assert_same_bits(warm, model.clone(threads=3).fit(train, warm_start=yesterday))


@pytest.mark.parametrize("name", ["biased-svd", "u-autorec"])
def test_night_after_night_from_very_little_data_does_not_drift(name, split, arrival):
    train, test = split
    model = fastrec.create(name).fit(train.take(arrival < 0.1))
    assert model.trust_ < 0.5
    for share in np.linspace(0.1, 1, 31)[1:]:
        model.fit(train.take(arrival < share), warm_start=model)
    cold, biases = error(model.clone().fit(train), test), bias_rmse(train, test)
    assert error(model, test) - cold < 0.15 * (biases - cold)


@EVERY_KIND
def test_every_model_takes_a_warm_start_from_a_file_and_leaves_it_alone(kind, tmp_path):
    fitted(kind).save(tmp_path / "model")
    earlier, frame = fastrec.load(tmp_path / "model"), small().to_frame()
    frame.loc[:40, "user"], frame.loc[30:60, "item"] = "a", np.arange(1000, 1031)
    later = fastrec.as_ratings(frame.drop_duplicates(["user", "item"]))
    model = unfitted(kind).fit(
        later.with_features(small().user_features, small().item_features), warm_start=earlier
    )
    model.save(tmp_path / "model")
    assert len(fastrec.load(tmp_path / "model").recommend("a")) == 10
    assert_same_bits(earlier, fitted(kind))


def test_a_warm_start_of_another_kind_is_refused():
    earlier = fitted(("mf", ()))
    for model, start, cause in (
        (fastrec.PMF(), earlier, "cannot start from a fit of mf"),
        (fastrec.MF(objective="ranking"), earlier, "objective='rating'"),
        (fastrec.MF(), "model.fastrec", "fastrec.load"),
        (fastrec.Blend(members=["mf"]), fitted(("blend", ())), "other members"),
    ):
        with pytest.raises(fastrec.SettingError, match=cause):
            model.fit(small(), warm_start=start)
    with pytest.raises(fastrec.DataError, match="none of these items"):
        fastrec.MF().fit((["u1", "u2"], ["x", "y"], [1, 5]), warm_start=earlier)
    assert fastrec.MF(factors=30).fit(small(), warm_start=earlier).item_factors_.shape[1] == 30


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("biased-svd", {"vector_reg": 0}),
        ("mf", {"vector_reg": 0}),
        ("pmf", {}),
        ("i-autorec", {"noise": 0, "hidden": 5}),
        ("u-autorec", {"noise": 0, "hidden": 5, "residual": False}),
    ],
)
def test_parameters_go_back_into_a_model_that_has_their_error(name, settings, tmp_path):
    data, model, rng = (
        fastrec.synthetic_ratings(20, 15, 120),
        fastrec.create(name, reg=0, **settings),
        np.random.default_rng(0),
    )
    start = model.initial_parameters(data)
    # Only the later columns move, as the leading ones have penalties of their own.
    is_free = {
        key: np.arange(each.shape[-1]) >= 2 if each.ndim == 2 else 0 for key, each in start.items()
    }
    moved = {
        key: each + is_free[key] * rng.normal(0, 0.3, each.shape) for key, each in start.items()
    }
    errors = []
    for point in (start, moved):
        model.with_parameters(data, point).save(tmp_path / "model")
        own = fastrec.load(tmp_path / "model")
        residuals = own.predict(*triples(data)[:2], clip=False) - data.values
        errors.append(
            model.loss_and_gradient(data, point)[0] - np.sum((residuals / own.spread_) ** 2)
        )
    assert errors[0] == pytest.approx(errors[1], abs=1e-2)
    with pytest.raises(fastrec.SettingError, match="finite"):
        model.with_parameters(data, {key: each * np.nan for key, each in start.items()})
