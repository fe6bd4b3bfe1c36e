"""Top-N lists, new users and updates: one contract for every model and objective."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastrec
from fastrec.metrics import list_metrics
from fastrec.models.registry import MODELS
from tests.models_by_kind import RANKERS, RATERS, create
from tests.naive import preferences
from tests.support import assert_same_bits, bias_rmse, triples

KINDS = [(name, {}) for name in MODELS] + [
    (name, {"objective": "ranking"}) for name in RANKERS if name in RATERS
]


@pytest.fixture(scope="module", params=KINDS, ids=str)
def fresh(request):
    name, settings = request.param
    return lambda **more: create(name, **settings, **more)


@pytest.fixture(scope="module")
def model(fresh, split):
    return fresh().fit(split[0])


@pytest.fixture(scope="module")
def camps():
    """Each user mostly takes, and likes, the items whose number has their own parity."""
    rng = np.random.default_rng(0)
    same = np.add.outer(np.arange(300), np.arange(100)) % 2 == 0
    users, items = np.nonzero(rng.random(same.shape) < np.where(same, 0.4, 0.1))
    stars = np.where(same[users, items], 4, 1) + rng.integers(0, 2, len(users))
    return fastrec.as_ratings((users, items, stars))


@pytest.fixture(scope="module")
def partisan(fresh, camps):
    return fresh().fit(camps)


def copied(model):
    return pickle.loads(pickle.dumps(model))


def personal(model):
    if model.name in ("baseline", "popular"):
        pytest.skip("it gives everyone the same order")
    return copied(model)


@pytest.mark.parametrize("popularity", [None, 0, 2.5])
def test_lists_are_the_best_unseen_items_by_the_unclipped_score(model, split, popularity):
    ranks, (rated_by, rated, _) = model.settings_.get("objective") == "ranking", triples(split[0])
    weight = (
        (not ranks) * (3 if model.name == "baseline" else 1) if popularity is None else popularity
    )
    bonus = weight * (1 if ranks else model.spread_) * np.log1p(model.item_counts_)
    table = model.recommend([7, 3, 7], n=12, popularity=popularity)
    assert table["user"].tolist() == [7] * 12 + [3] * 12 + [7] * 12
    assert table["rank"].tolist() == [*range(1, 13)] * 3
    for user, own in ((7, table[:12]), (3, table[12:24])):
        scores = model.predict(user, model.item_ids_, clip=False)
        scores += bonus * (popularity is not None or scores >= min(3, model.mean_))
        scores = pd.Series(scores, model.item_ids_).drop(rated[rated_by == user])
        np.testing.assert_allclose(own["score"], scores.nlargest(12), atol=1e-4)
        np.testing.assert_allclose(own["score"], scores[own["item"]], atol=1e-4)
        assert ("prediction" in own) != ranks
        if not ranks:
            np.testing.assert_allclose(
                own["prediction"], model.predict(user, own["item"]), atol=1e-4
            )


def test_all_users_one_user_and_the_array_form_agree(model):
    table, (items, scores) = model.recommend(n=3), model.recommend_array(n=3)
    assert table["user"].unique().tolist() == model.user_ids_.tolist()
    assert table["item"].tolist() == model.item_ids_[items.ravel()].tolist()
    one = model.recommend_array(model.user_ids_[5], 3)
    np.testing.assert_array_equal(one, (items[5], scores[5]))
    pd.testing.assert_frame_equal(table, copied(model).set_params(threads=5).recommend(n=3))
    assert model.recommend([]).columns.tolist() == table.columns.tolist()


def test_candidates_and_exclusions_give_no_filler(model, split):
    users, items, _ = triples(split[0])
    seen = items[users == 7][0]
    unseen = np.setdiff1d(model.item_ids_, items[users == 7])[:10]
    assert model.recommend(7, 5, candidates=[seen, unseen[0]])["item"].tolist() == [unseen[0]]
    assert model.recommend_array(7, 3, candidates=[seen])[0].tolist() == [-1] * 3
    best = model.recommend(7, 10**9, candidates=unseen)["item"].tolist()
    assert sorted(best) == unseen.tolist()
    listed = model.recommend(7, 3, candidates=unseen, exclude=[*best[:2], "?"])
    assert listed["item"].tolist() == best[2:5]


def test_an_unknown_user_gets_a_general_list_and_a_warning(model):
    with pytest.warns(fastrec.FastrecWarning, match="1 of 2 users"):
        table = model.recommend(["?", 7], 4)
    assert table["user"].tolist() == ["?"] * 4 + [7] * 4
    assert table["item"][:4].tolist() == model.recommend_for([], 4)["item"].tolist()


def test_a_stranger_gets_a_personal_list_and_changes_nothing(partisan):
    model, before = personal(partisan), partisan.recommend()
    for parity in (0, 1):
        liked = list(range(parity, 12, 2))
        for items in (liked, {liked[0]: 5, liked[1]: 5} | dict.fromkeys(liked[2:], 4)):
            table = model.recommend_for(items, 30, popularity=0)
            assert len(table) == 30
            assert not set(table["item"]) & set(liked)
            assert np.mean(table["item"][:10] % 2 == parity) >= 0.9
    pd.testing.assert_frame_equal(model.recommend(), before)


def test_a_strangers_unusable_items_are_named(model):
    with pytest.warns(fastrec.FastrecWarning, match="ignored 1 item "):
        pd.testing.assert_frame_equal(model.recommend_for([1, "?"]), model.recommend_for({"1": 5}))
    with pytest.raises(fastrec.UnknownIdError):
        model.recommend_for(["?"])
    with pytest.raises(fastrec.DataError, match="finite number"):
        model.recommend_for({1: "five"})
    with pytest.raises(fastrec.SettingError, match="n must be"):
        model.recommend_for([1], n=0)


def test_a_series_is_items_or_ratings_by_its_name(split):
    model, frame = fastrec.BiasedSVD().fit(split[0]), split[0].to_frame().query("user == 7")
    ratings = frame.set_index("item")["rating"]
    for series, plain in ((frame["item"], frame["item"].tolist()), (ratings, ratings.to_dict())):
        pd.testing.assert_frame_equal(model.recommend_for(series), model.recommend_for(plain))
    with pytest.raises(fastrec.DataError, match="to_dict"):
        model.recommend_for(pd.Series({1: 5, 2: 4}))


def test_neighbours_are_of_the_same_camp(partisan):
    model = personal(partisan)
    for table, side in ((model.similar_items(4, 8), "item"), (model.similar_users(4, 8), "user")):
        assert table["rank"].tolist() == [*range(1, 9)]
        assert table["score"].is_monotonic_decreasing
        assert 4 not in table[side].tolist()
        assert np.mean(table[side] % 2 == 0) > 0.85
    with pytest.raises(fastrec.UnknownIdError):
        model.similar_items("?")


def test_an_update_is_personal_merges_with_history_and_moves_nobody_else(partisan, tmp_path):
    model, others = personal(partisan), np.arange(1, 300)
    before = model.predict(others, others % 100)
    unrated = model.recommend(0, 1)["item"][0]
    model.update((["new", "new", 0], [1, 3, unrated], [5, 1, 5]))
    model.update((["new", "new"], [3, 5], [5, 5]))
    by_counts = 0.02 * (model.name == "reranker")  # the items' counts are among its signals
    np.testing.assert_allclose(model.predict(others, others % 100), before, 0, by_counts)
    assert unrated not in model.recommend(0, 100)["item"].tolist()
    assert model.item_counts_.sum() == partisan.item_counts_.sum() + 4
    table = model.recommend("new", 200, popularity=0)
    assert sorted(table["item"]) == sorted(set(range(100)) - {1, 3, 5})
    assert np.mean(table["item"][:10] % 2) >= 0.9

    model.update((list(range(0, 60, 2)), ["fresh"] * 30, [5] * 30))
    if model.name in RATERS:
        assert (
            model.predict(range(100, 200, 2), "fresh").mean()
            > model.predict(range(101, 200, 2), "fresh").mean()
        )
    model.save(tmp_path / "model")
    twins = [fastrec.load(tmp_path / "model"), copied(model), model]
    for twin in twins:
        twin.recommend(0)  # so that whatever it keeps would be stale below
        twin.update(([1, "late"], ["fresh", "fresh"], [1, 4]))
    listed = model.recommend(3, 200, popularity=0)
    np.testing.assert_allclose(
        listed["score"], model.predict(3, listed["item"], clip=False), atol=1e-4
    )
    for twin in twins[:2]:
        assert (twin.user_ids_[-1], twin.item_ids_[-1], twin.item_counts_[-1]) == (
            "late",
            "fresh",
            32,
        )
        pd.testing.assert_frame_equal(twin.recommend(n=101), model.recommend(n=101), atol=1e-4)


def test_users_added_by_update_are_predicted_well(fresh, model, split):
    late = [triples(part)[0] % 6 == 0 for part in split]
    grown = fresh().fit(split[0].take(~late[0])).update(split[0].take(late[0]))
    test = split[1].take(late[1])
    got, refit = (fastrec.evaluate(each, test) for each in (grown, model))
    assert got["unseen_users"] == 0
    if "rmse" in got:
        assert got["rmse"] < refit["rmse"] + 0.03
        assert got["rmse"] < bias_rmse(split[0], test) * (1.01 if model.name == "baseline" else 1)
    else:
        assert got["ndcg"] > 0.8 * refit["ndcg"]


@pytest.mark.parametrize("name", RANKERS)
def test_a_click_log_is_ranked_by_itself(name, camps):
    train, test = fastrec.as_ratings(triples(camps)[:2]).split(0.2)
    model = create(name).fit(train, validation=test)
    result = fastrec.evaluate(model, test)
    assert model.settings_["objective"] == "ranking"
    assert "rmse" not in result
    assert result["ndcg"] == pytest.approx(1 - min(model.validation_history_))
    gain = result["ndcg"] / result["popularity_ndcg"]
    assert gain == 1 if name == "popular" else gain > 1.3
    assert model.predict(0, range(100)).std() > 0
    assert_same_bits(model, create(name, threads=5).fit(train, validation=test))


@pytest.mark.parametrize("name", sorted(MODELS.keys() - set(RANKERS)))
def test_a_model_that_cannot_rank_says_which_can(name):
    with pytest.raises(fastrec.DataError, match="graph-filter, ease or mf"):
        fastrec.create(name).fit((["a", "b"], ["x", "y"]))
    with pytest.raises(fastrec.SettingError, match="graph-filter, ease, mf and others"):
        fastrec.create(name, objective="ranking")


def test_ease_is_its_closed_form(split):
    model, matrix = fastrec.EASE(reg=30).fit(split[0]), preferences(split[0])
    inverse = np.linalg.inv(matrix.T @ matrix + 30 * np.eye(matrix.shape[1]))
    wanted = np.eye(len(inverse)) - inverse / np.diag(inverse)
    np.testing.assert_allclose(model.weights_, wanted, atol=1e-5)
    np.testing.assert_allclose(model.predict(model.user_ids_, 1), matrix @ wanted[:, 0], atol=1e-4)
    error = np.sum((matrix - matrix @ wanted) ** 2) / len(split[0])
    assert model.loss_history_ == [pytest.approx(error, 1e-4)]


def test_the_ranking_loss_is_the_weighted_error_over_all_cells():
    data = fastrec.synthetic_ratings(20, 15, 120)
    matrix, model = (
        preferences(data),
        fastrec.MF(objective="ranking", factors=3, reg=0, vector_reg=0, unseen_weight=0.2),
    )
    point = {key: 20 * value for key, value in model.initial_parameters(data).items()}
    errors = matrix - point["user_factors"] @ point["item_factors"].T
    wanted = np.sum(np.where(matrix != 0, 1, 0.2) * errors**2)
    assert model.loss_and_gradient(data, point)[0] == pytest.approx(wanted, 1e-6)


def test_list_metrics_on_a_hand_worked_case():
    # The first user has hits at ranks 1 and 3, of four relevant; the second at rank 2, of one.
    lists = np.array([[5, 6, 7], [6, 2, -1]])
    got = list_metrics(lists, np.array([0, 0, 0, 0, 1]), np.array([5, 7, 1, -1, 2]), 10, 3)
    second = 1 / np.log2(3)
    assert got == pytest.approx(
        {
            "precision": (2 / 3 + 1 / 3) / 2,
            "recall": (2 / 4 + 1) / 2,
            "ndcg": (1.5 / (1.5 + second) + second) / 2,
            "map": ((1 + 2 / 3) / 3 + 1 / 2) / 2,
            "hit_rate": 1,
            "mrr": (1 + 1 / 2) / 2,
            "coverage": 0.4,
        }
    )


def test_evaluate_ranks_unrated_items_and_counts_high_ratings_as_relevant():
    train = list("abcbcd"), list("xxxyyz"), [5, 5, 4, 4, 1, 2]
    test = list("aadd"), list("yzxy"), [3, 5, 4, 1]
    result = fastrec.evaluate(fastrec.Baseline().fit(train), test, k=1)
    # By likes the order is x, y, z. So a gets y, a miss, and d gets x, a hit.
    assert (result["k"], result["popularity_precision"], result["popularity_coverage"]) == (
        1,
        0.5,
        2 / 3,
    )


@given(st.integers(2, 150), st.integers(1, 200))
def test_ties_go_to_the_earlier_item(count, n):
    model = fastrec.Baseline().fit(([0] + [1] * (count - 1), np.arange(count), [3] * count))
    assert model.recommend(0, n)["item"].tolist() == list(range(1, count))[:n]


def test_ease_scores_scattered_pairs_as_it_scores_whole_rows(split):
    model = fastrec.EASE().fit(split[0]).update(([5, "new"], ["late", "late"], [4, 4]))
    users, items = [5, "new", "?", 9], [1, 2, 3, "late"]
    with pytest.warns(fastrec.FastrecWarning):
        got, *rows = (
            model.predict(*pair) for pair in [(users, items), *((u, items * 9) for u in users)]
        )
    np.testing.assert_allclose(got, np.diag(rows), atol=1e-6)
