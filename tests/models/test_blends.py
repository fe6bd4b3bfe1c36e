"""What `blend` and `auto` add to the contract of every model."""

import time

import numpy as np
import pytest
import sklearn.base

import fastrec
from fastrec.models.ensemble.weighing import greedy_weights
from fastrec.training.shortlists import Shortlists
from fastrec.training.validation import HeldOut
from tests.support import assert_same_bits, tasteful, triples

MIXES = [
    (["mf", "biased-svd", "i-autorec"], {}),
    (["pmf", "baseline", "svd++"], {}),
    (["ease", "mf"], {"objective": "ranking"}),
]


@pytest.mark.parametrize(("names", "objective"), MIXES, ids=str)
def test_a_blend_is_the_weighted_mean_of_its_members_on_all_rows(names, objective, split, tmp_path):
    weights, pairs = [3, 1, 2][: len(names)], triples(split[1])[:2]
    fastrec.Blend(members=names, weights=weights).fit(split[0]).save(tmp_path / "model")
    blend = fastrec.load(tmp_path / "model")
    members = [fastrec.create(name, **objective).fit(split[0]) for name in names]
    wanted = np.average([each.predict(*pairs, clip=False) for each in members], 0, weights)
    np.testing.assert_allclose(blend.predict(*pairs, clip=False), wanted, atol=1e-5)

    blend.update((["new", "new", 7], [1, "fresh", "fresh"], [5, 4, 2])).save(tmp_path / "model")
    for model in (blend, fastrec.load(tmp_path / "model")):
        listed = model.recommend(["new", 7], 500, popularity=0)
        wanted = blend.predict(listed["user"], listed["item"], clip=False)
        np.testing.assert_allclose(listed["score"], wanted, atol=1e-4)


def test_weights_come_from_validation_rows_and_a_useless_member_is_dropped(split):
    members = [
        fastrec.Baseline(reg=1e6),
        fastrec.BiasedSVD(factors=5),
        {"model": "i-autorec", "hidden": 50},
    ]
    blend = sklearn.base.clone(fastrec.Blend(members=members)).fit(split[0], validation=split[1])
    errors = [row["validation_error"] for row in blend.report_]
    alone = fastrec.evaluate(members[1].clone().fit(split[0]), split[1])["rmse"]
    assert errors[1] == pytest.approx(alone)
    assert fastrec.evaluate(blend, split[1])["rmse"] < min(errors)
    assert [row["weight"] > 0 for row in blend.report_] == [False, True, True]
    assert [each["model"] for each in blend.settings_["members"]] == ["biased-svd", "i-autorec"]
    assert_same_bits(blend, fastrec.Blend(**blend.settings_).fit(split[0]))


def test_greedy_weights_find_a_known_best():
    best = np.array([0.25, 0, 0.75])
    np.testing.assert_array_equal(greedy_weights(lambda each: abs(each - best).sum(), 3), best)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"members": ["mf", "nonesuch"]}, "no model 'nonesuch'"),
        ({"members": ["auto"]}, "no model 'auto'"),
        ({"members": ["mf"], "weights": [1, 2]}, "one for each"),
        ({"members": ["ease", "pmf"]}, "pmf only predicts ratings"),
        ({"members": ["ease"], "objective": "rating"}, "objective must be ranking"),
    ],
)
def test_impossible_blends_are_named(split, settings, message):
    with pytest.raises(fastrec.SettingError, match=message):
        fastrec.Blend(**settings).fit(split[0])


@pytest.mark.parametrize("objective", ["rating", "ranking"])
def test_the_budget_decides_the_plan_and_the_clock_does_not(split, objective):
    def fit(budget, **options):
        return fastrec.Auto(objective=objective, time_budget=budget).fit(split[0], **options)

    small, large = fit(0.05), fit(60)
    tried = [sum("budget" not in row["reason"] for row in each.report_) for each in (small, large)]
    assert 0 < tried[0] < tried[1] == len(large.report_)
    assert_same_bits(small, fit(0.05, callback=lambda _: time.sleep(0.005)))
    assert len(fit(1e-9).settings_["members"]) == 1


@pytest.mark.parametrize(
    ("shape", "budget"),
    [
        ({"scale": (-10, 10), "step": None}, 1),
        ({"users": 5000, "items": 3000}, 3),
        ({"noise": 2}, 60),
    ],
    ids=str,
)
def test_auto_is_about_as_good_as_the_best_single_model(shape, budget):
    size = {"users": 400, "items": 300, "count": 30_000, "seed": 6}
    train, test = fastrec.synthetic_ratings(**size | shape).split(0.2)
    names = "bayes-mf", "baseline", "svd++", "pmf", "i-autorec", "semi-ae-mf"
    models = fastrec.Auto(time_budget=budget), *map(fastrec.create, names)
    auto, *singles = (fastrec.evaluate(each.fit(train), test, k=0)["rmse"] for each in models)
    assert auto <= 1.005 * min(singles)


def test_one_of_the_members_that_must_be_kept_gets_a_weight():
    weights = greedy_weights(lambda each: each @ [0, 3, 2], 3, kept=[1, 2])
    np.testing.assert_array_equal(weights, [0.95, 0, 0.05])


def test_auto_ranks_with_a_member_that_uses_features_and_knows_its_time():
    ratings, _, items = tasteful(60, 40, 900)
    auto = fastrec.Auto(objective="ranking", time_budget=1e-9)
    assert (
        0
        < auto.expected_seconds(ratings)
        < fastrec.Auto(objective="ranking").expected_seconds(ratings)
    )
    auto.fit(ratings, item_features=items)
    assert "semi-ae" in [each["model"] for each in auto.settings_["members"]]


def test_the_shortlists_measure_is_that_of_whole_lists(split):
    model, device = fastrec.EASE().fit(split[0]), fastrec.Popular().open_device()
    rows = HeldOut.of(split[1], model.fitted.data)
    lists = Shortlists.beside_popular([model.predictor], rows, device, 1000)
    wanted = fastrec.evaluate(model, split[1])["ndcg"]
    assert lists.ndcg(lists.scores(model.predictor, device), 10) == pytest.approx(wanted)
