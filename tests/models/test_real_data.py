"""Accuracy at default settings on the reference split, where the data is at hand."""

import functools

import numpy as np
import pytest

import fastrec
from tests.support import bias_rmse, triples


@functools.cache
def reference_split(path):
    return fastrec.load_dataset(path).split(0.1, 0)


@pytest.fixture(scope="module")
def books(real_file):
    return fastrec.load_dataset(real_file("BX-CSV-Dump.zip"))


def rmse(name, train, test):
    return fastrec.evaluate(fastrec.create(name).fit(train), test, k=0)["rmse"]


@pytest.mark.parametrize(
    ("file", "name", "settings", "most"),
    [
        ("ml-1m.zip", "i-autorec", {}, 0.828),
        ("ml-100k.zip", "i-autorec", {}, 0.884),
        ("ml-1m.zip", "u-autorec", {}, 0.847),
        ("ml-1m.zip", "i-autorec", {"hidden": (500, 250, 500)}, 0.828),
        ("ml-1m.zip", "biased-svd", {}, 0.841),
        ("ml-1m.zip", "biased-svd", {"factors": 128, "epochs": 8}, 0.839),
        ("ml-100k.zip", "biased-svd", {}, 0.904),
        ("ml-100k.zip", "svd++", {}, 0.899),
        ("ml-1m.zip", "svd++", {}, 0.838),
        ("ml-1m.zip", "mf", {}, 0.842),
        ("ml-1m.zip", "pmf", {}, 0.845),
        ("ml-100k.zip", "semi-ae-mf", {}, 0.883),
        ("ml-1m.zip", "semi-ae-mf", {}, 0.834),
    ],
    ids=str,
)
def test_movielens(real_file, file, name, settings, most):
    train, test = reference_split(real_file(file))
    model = fastrec.create(name, **settings).fit(train)
    assert fastrec.evaluate(model, test)["rmse"] <= most
    assert model.titles_["1"] == "Toy Story (1995)"


@pytest.mark.parametrize("file", ["ml-100k.zip", "ml-1m.zip"])
def test_movielens_features_have_the_papers_sizes(real_file, file):
    train, _ = reference_split(real_file(file))
    assert (train.user_features.width, train.item_features.width) == (30, 39)


def test_dcf_is_no_worse_than_pmf(real_file):
    split = reference_split(real_file("ml-100k.zip"))
    assert rmse("dcf", *split) <= rmse("pmf", *split)


@pytest.fixture(scope="module")
def warm_and_cold(real_file):
    """ML-100K without a tenth of its items, and the ratings of those."""
    data = fastrec.load_dataset(real_file("ml-100k.zip"))
    removed = np.random.default_rng(0).permutation(len(data.items))[: len(data.items) // 10]
    cold = np.isin(data.item_codes, removed)
    return data.take(~cold), data.take(cold)


@pytest.mark.parametrize("name", ["semi-ae-mf", "semi-ae", "dcf"])
def test_items_removed_from_training_beat_the_baseline(warm_and_cold, name):
    assert rmse(name, *warm_and_cold) <= rmse("baseline", *warm_and_cold) - 0.02


def test_semi_ae_mf_ranks_removed_items_and_is_no_worse_than_mf_on_the_rest(warm_and_cold):
    (train, test), cold = warm_and_cold[0].split(0.1, 0), warm_and_cold[1]
    hybrid = fastrec.SemiAEMF(objective="ranking").fit(train)
    plain = fastrec.MF(objective="ranking").fit(train)
    rest = hybrid.recommend(candidates=train.items.labels)
    assert (
        fastrec.evaluate(rest, test, train=train)["ndcg"] >= fastrec.evaluate(plain, test)["ndcg"]
    )

    liked = np.zeros(cold.shape, bool)
    liked[cold.user_codes, cold.item_codes] = cold.values >= 4
    users, liked = cold.users.labels[liked.any(axis=1)], liked[liked.any(axis=1)]
    lists = hybrid.recommend(users, candidates=cold.items.labels)
    hits = np.take_along_axis(liked, cold.items.lookup(lists["item"]).reshape(-1, 10), axis=1)
    gains, counts = 1 / np.log2(np.arange(2, 12)), liked.sum(axis=1)
    ideal = gains.cumsum()[counts.clip(max=10) - 1]
    ndcg, by_chance = (
        np.mean(hits @ gains / ideal),
        np.mean(liked.mean(axis=1) * gains.sum() / ideal),
    )
    assert ndcg > 4 * by_chance


def test_book_crossing_has_its_published_sizes(books):
    assert (len(books), *books.shape) == (1_149_780, 105_283, 340_556)
    assert (books.user_features.width, books.item_features.width) == (10, 32)
    explicit = books.without_zeros()
    assert (len(explicit), len(books.core(5)), len(explicit.core(5))) == (433_671, 585_579, 118_668)


@pytest.mark.parametrize("name", ["i-autorec", "u-autorec", "biased-svd", "svd++"])
def test_no_worse_than_biases_on_book_crossings_explicit_ratings(books, name):
    split = books.without_zeros().split(0.1, 0)
    got = rmse(name, *split)
    assert got <= bias_rmse(*split)
    assert got <= rmse("baseline", *split) + 1e-4


@pytest.mark.parametrize("name", ["mf", "pmf", "dcf", "bayes-mf"])
def test_close_to_the_baseline_or_better_on_a_corner_of_movielens(real_file, name):
    users, items, values = triples(fastrec.load_dataset(real_file("ml-100k.zip")))
    kept = (users <= 60) & (items <= 25)
    corner = fastrec.as_ratings((users[kept], items[kept], values[kept]))
    own, floor = (
        sum(rmse(each, *corner.split(0.2, seed)) for seed in range(10))
        for each in (name, "baseline")
    )
    assert own <= 1.005 * floor


def test_semi_ae_mf_is_no_worse_than_the_baseline_on_all_of_book_crossing(books):
    split = books.split(0.1, 0)
    assert rmse("semi-ae-mf", *split) <= rmse("baseline", *split)


@pytest.mark.parametrize(("name", "least"), [("ease", 0.319), ("u-autorec", 0.314), ("mf", 0.310)])
def test_ranking(real_file, name, least):
    train, test = reference_split(real_file("ml-1m.zip"))
    result = fastrec.evaluate(fastrec.create(name, objective="ranking").fit(train), test)
    assert result["ndcg"] >= least
    assert result["popularity_ndcg"] == pytest.approx(0.122, abs=0.001)


@pytest.mark.parametrize(("file", "most"), [("ml-100k.zip", 0.875), ("ml-1m.zip", 0.818)])
def test_bayes_mf_and_its_intervals(real_file, file, most):
    train, test = reference_split(real_file(file))
    model = fastrec.BayesMF().fit(train, user_features=False, item_features=False)
    users, items, values = triples(test)
    with pytest.warns(fastrec.FastrecWarning):
        predictions, deviations = model.predict(users, items, return_std=True)
    assert np.sqrt(np.mean((predictions - values) ** 2)) <= most
    assert 0.87 <= np.mean(abs(predictions - values) <= 1.645 * deviations) <= 0.93


def test_play_counts_rank_well_and_the_figure_is_the_true_one(real_file):
    train, test = fastrec.read_ratings(real_file("lastfm.tsv.gz")).split(0.2)
    model, gains = fastrec.MF().fit(train), 1 / np.log2(np.arange(2, 12))
    lists = model.recommend().groupby("user")["item"].agg(list)
    played = test.to_frame().groupby("user")["item"].agg(set)
    by_hand = np.mean(
        [
            gains @ [item in items for item in lists[user]] / gains[: len(items)].sum()
            for user, items in played.items()
            if user in lists
        ]
    )
    assert fastrec.evaluate(model, test)["ndcg"] == pytest.approx(by_hand)
    assert by_hand >= 0.235


def test_repeat_purchases_are_foreseen(real_file):
    with pytest.warns(fastrec.FastrecWarning, match="135,080 rows with no user"):
        data = fastrec.read_ratings(real_file("online-retail.csv.gz"))
    train, test = data.split(0.1, by="time")
    assert fastrec.evaluate(fastrec.MF(include_seen=True).fit(train), test)["ndcg"] >= 0.286
