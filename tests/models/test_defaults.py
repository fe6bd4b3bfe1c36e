"""At default settings, no model is worse than its yardstick on small, sparse or skewed data."""

import functools

import numpy as np
import pytest

import fastrec
from fastrec.training.calibration import estimate_trust
from tests.models_by_kind import RANKERS, RATERS, create, create_for_ratings
from tests.support import triples

_SPLITS = 2


def tastes(users, items, count, seed):
    """Continuous ratings around 0. There are many, so that the test part can be large."""
    data = fastrec.synthetic_ratings(users, items, count, scale=(-2, 2), step=None, seed=seed)
    users, items, values = triples(data)
    return users, items, values + np.random.default_rng(seed).normal(0, 0.4, count)


def graded(users, items, values, shares):
    """The grades 0, 1 and so on, which change at these quantiles."""
    return fastrec.as_ratings((users, items, np.searchsorted(np.quantile(values, shares), values)))


def tiny(seed):
    return graded(*tastes(60, 50, 1700, seed), [0.06, 0.17, 0.44, 0.78]).split(0.8, seed)


def rare_ones(seed):
    return graded(*tastes(250, 200, 25_000, seed), [0.992]).split(0.8, seed)


def mostly_fives(seed):
    """Product reviews: nine to a user."""
    return graded(*tastes(300, 200, 13_500, seed), [0.04, 0.08, 0.15, 0.3]).split(0.8, seed)


def one_user_has_half(seed):
    users, items, values = tastes(200, 2000, 2000, seed)
    rng, every = np.random.default_rng(seed), np.arange(1, 2001)
    own = rng.normal(-0.8, 0.8, len(every))
    data = np.r_[users, 0 * every], np.r_[items, every], np.r_[values, own]
    return graded(*data, [0.1, 0.3, 0.6, 0.85]).split(0.3, seed)


def no_signal(seed):
    users, items, values = tastes(150, 100, 8000, seed)
    values = np.random.default_rng(seed).permutation(values)
    return graded(users, items, values, [0.2, 0.4, 0.6, 0.8]).split(0.8, seed)


@functools.cache
def mean_rmse(name, shape):
    fits = (
        fastrec.evaluate(create_for_ratings(name).fit(train), test, k=0)["rmse"]
        for train, test in map(shape, range(_SPLITS))
    )
    return sum(fits) / _SPLITS


@pytest.mark.parametrize("shape", [tiny, rare_ones, mostly_fives, one_user_has_half, no_signal])
@pytest.mark.parametrize("name", [name for name in RATERS if name != "baseline"])
def test_within_half_a_percent_of_the_baseline_or_better(name, shape):
    assert mean_rmse(name, shape) <= 1.005 * mean_rmse("baseline", shape)


def test_a_gain_on_one_far_rating_earns_less_trust_than_a_gain_on_many():
    noise, everywhere = np.tile([-0.1, 0.1], 200), np.full(400, 0.03)
    assert estimate_trust(noise + everywhere, everywhere) > 0.8
    assert estimate_trust(np.r_[3, 0, noise], np.r_[0.4, 0.4, 0 * noise]) < 0.6


def log(users, items, count, skew, taste):
    """Popularity falls as rank^-skew. The share `taste` of the events follows one of 8 groups."""
    rng, shares = np.random.default_rng(users), np.arange(1.0, items + 1) ** -skew
    who, what = rng.integers(0, users, count), rng.choice(items, count, p=shares / shares.sum())
    what = np.where(rng.random(count) < taste, what // 8 * 8 + who % 8, what)
    return fastrec.as_ratings((who, rng.permutation(items + 8)[what])).split(0.7)


@pytest.mark.parametrize(
    "shape",
    [(200, 80, 4000, 0.7, 0.1), (900, 300, 6000, 0.6, 0.1), (300, 100, 12_000, 1.3, 0)],
    ids=str,
)
@pytest.mark.parametrize("name", [name for name in RANKERS if name != "together"])
def test_no_ranker_loses_to_popularity_on_a_small_sparse_or_skewed_log(name, shape):
    train, test = log(*shape)
    result = fastrec.evaluate(create(name).fit(train), test)
    assert result["ndcg"] >= 0.98 * result["popularity_ndcg"]


def test_the_share_of_popularity_is_in_mfs_factors_and_is_0_where_tastes_are_clear():
    model = fastrec.MF(factors=17).fit(log(900, 300, 6000, 0.6, 0.1)[0])
    assert model.trust_ == pytest.approx(1 - model.settings_["popularity_weight"], abs=1e-6) != 1
    wanted = model.predict(model.user_ids_[3], model.item_ids_)
    np.testing.assert_allclose(model.item_factors_ @ model.user_factors_[3], wanted, atol=1e-6)
    assert model.item_factors_.shape[1] == 17
    assert (
        fastrec.ItemKNN().fit(log(500, 400, 30_000, 0.3, 1)[0]).settings_["popularity_weight"] == 0
    )


@pytest.mark.parametrize("is_dated", [True, False])
def test_repeats_are_not_drowned_in_popularity_where_lists_may_have_them(is_dated):
    rng = np.random.default_rng(0)
    users = rng.integers(0, 100, 3000)
    items = rng.integers(0, 150, (100, 8))[users, rng.integers(0, 8, 3000)]
    model = fastrec.MF(include_seen=True).fit(
        fastrec.as_ratings(
            (users, items, 0 * users + 1, np.arange(3000))[: 3 + is_dated], kind="events"
        )
    )
    assert model.settings_["popularity_weight"] == 0
