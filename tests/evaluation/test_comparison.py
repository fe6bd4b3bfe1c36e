"""Splits, cross-validation and the comparison of models."""

import threading

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastrec
from tests.support import rows


def numbered(users):
    """Each row's item and rating are its number, and time runs backwards."""
    numbers = np.arange(len(users))
    return fastrec.as_ratings((users, numbers, numbers, -numbers))


USERS = st.lists(st.integers(0, 5), min_size=5, max_size=60)


@given(USERS, st.integers(2, 5), st.sampled_from(["random", "user"]), st.integers(0, 9))
def test_folds_test_every_row_once(users, count, by, seed):
    data, tested = numbered(users), []
    for train, test in data.folds(count, seed, by=by):
        assert sorted(rows(train) + rows(test)) == sorted(rows(data))
        assert abs(len(test) - len(data) / count) < 1
        tested += rows(test)
        if by == "user":
            held = [user for user, *_ in rows(test)]
            assert all(abs(held.count(user) - users.count(user) / count) < 1 for user in users)
    assert sorted(tested) == sorted(rows(data))


@given(USERS, st.sampled_from([0.3, 0.5, 0.9]), st.integers(0, 9))
def test_a_split_by_user_takes_a_share_of_each_and_leaves_each_a_rating(users, share, seed):
    data = numbered(users := [*users, 9, 9, 9, 9])
    train, test = data.split(share, seed, by="user")
    assert sorted(rows(train) + rows(test)) == sorted(rows(data))
    assert len(train.users) == len(data.users)
    held = [user for user, *_ in rows(test)]
    assert all(abs(held.count(user) - share * users.count(user)) < 1 for user in users)


def test_splits_by_time_never_train_on_the_future():
    data = numbered([1] * 8)
    assert [part.values.tolist() for part in data.split(0.25, by="time")] == [
        [7, 6, 5, 4, 3, 2],
        [1, 0],
    ]
    folds = [(len(train), test.values.tolist()) for train, test in data.folds(3, by="time")]
    assert folds == [(2, [5, 4]), (4, [3, 2]), (6, [1, 0])]


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        ((), "needs a column of times"),
        (([0, 0],), "same time"),
        (([5, None],), "1 undated row"),
        ((["01/02/2020", "02/01/2020"],), "day or the month first"),
    ],
)
def test_a_split_by_time_says_why_it_cannot_be_made(times, cause):
    with pytest.raises(fastrec.DataError, match=cause):
        fastrec.as_ratings(([1, 2], [1, 2], [3, 4], *times)).split(0.5, by="time")


@pytest.mark.parametrize(
    "options", [{"folds": 1}, {"folds": 7}, {"by": "item"}, {"test": 2}], ids=str
)
def test_impossible_splits_are_refused(options):
    with pytest.raises(fastrec.SettingError, match="must be"):
        fastrec.cross_validate("baseline", numbered([1] * 6), **options)


@pytest.mark.parametrize("test", [None, 0.2])
def test_cross_validate_equals_a_loop_over_the_splits(split, test):
    data, model = split[0], fastrec.BiasedSVD(factors=3)
    table = fastrec.cross_validate(model, data, folds=3, test=test, seed=4)
    with pytest.raises(fastrec.NotFittedError):
        model.predict(1, 1)
    splits = [data.split(test, seed) for seed in (4, 5, 6)] if test else data.folds(3, 4)
    wanted = [fastrec.evaluate(model.fit(train), held_out) for train, held_out in splits]
    assert table.drop(columns="fit_seconds").to_dict("records") == wanted


def test_compare_summarises_the_same_splits_best_first(split):
    models = ["baseline", fastrec.MF(factors=2), fastrec.MF(factors=5)]
    table = fastrec.compare(models, split[0], folds=2)
    assert table.index.tolist() == ["MF(factors=5)", "MF(factors=2)", "baseline", "popularity"]
    assert table["ndcg"].notna().all()
    alone = fastrec.cross_validate("baseline", split[0], folds=2)["mae"]
    assert table.loc["baseline", ["mae", "mae_std"]].tolist() == pytest.approx(
        [alone.mean(), alone.std()]
    )


def test_small_fits_run_side_by_side_to_the_same_figures(split):
    meeting = threading.Barrier(2, timeout=30)

    class Meets(fastrec.Baseline):
        def fit(self, data):
            if isinstance(data, fastrec.Ratings):
                meeting.wait()
            return super().fit(data)

    models = Meets(threads=2), fastrec.Baseline(threads=1)
    tables = (fastrec.cross_validate(each, split[0], folds=4) for each in models)
    pd.testing.assert_frame_equal(*(each.drop(columns="fit_seconds") for each in tables))
