"""Ratings from memory, their ids and their splits."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import fastrec
from fastrec.data.ids import Vocabulary
from tests.support import rows

IDS = st.one_of(st.integers(-(2**70), 2**70), st.integers(0, 9), st.text("079a ë", min_size=1))


@given(st.lists(IDS), st.lists(IDS))
def test_ids_are_told_apart_by_their_spelling(ids, others):
    vocabulary, codes = Vocabulary.encode(ids)
    spelled = list(map(str, vocabulary.labels))
    assert sorted(spelled) == sorted(set(map(str, ids)))
    assert [spelled[code] for code in codes] == list(map(str, ids))
    wanted = [spelled.index(str(other)) if str(other) in spelled else -1 for other in others]
    assert vocabulary.lookup(others).tolist() == wanted

    grown = vocabulary.extended(others)
    assert grown.lookup(ids).tolist() == codes.tolist()
    assert list(map(str, grown.labels[grown.lookup(others)])) == list(map(str, others))


@pytest.mark.parametrize(
    "ids",
    [
        np.array([3, 100, 3], np.uint8),
        np.array([3, 2**64 - 1, 3], np.uint64),
        np.array([-3, 2**62, -3]),
        np.array(["b", "a", "b"]),
        pd.Series(["b", "a", "b"], index=[5, 4, 3]),
        pd.Series([3, 1, 3], dtype="Int16"),
        pd.Categorical(["b", "a", "b"], ["z", "b", "a"]),
        [7.0, 8.0, 7.0],
    ],
    ids=str,
)
def test_ids_come_back_as_they_went_in(ids):
    data = fastrec.as_ratings((ids, [1, 2, 3], [1, 2, 3]))
    assert data.to_frame()["user"].tolist() == list(ids)
    assert len(data.users) == 2


@pytest.mark.parametrize(
    ("ids", "problem"),
    [
        ([1, 1.5], "whole numbers"),
        ([1.0, 1e18], "exact"),
        (np.array([1, 2**25], np.float32), "exact"),
        (["a", (1, 2)], "text or"),
        (["a", "\udcff"], "text or"),
    ],
    ids=str,
)
def test_bad_ids_are_named_with_their_row(ids, problem):
    with pytest.raises(fastrec.DataError, match=f"row 1 .*user id.*{problem}"):
        fastrec.as_ratings((ids, ["x", "y"], [1, 2]))


@pytest.mark.parametrize("last", [7, "7", "x", 7.0, 10**20])
@pytest.mark.parametrize("first", [3, "a"])
def test_a_long_list_may_change_its_type_late(first, last):
    vocabulary, codes = Vocabulary.encode([first] * 65536 + [last])
    assert vocabulary.labels[codes[[0, 5000, -1]]].tolist() == [first, first, last]


def test_a_repeated_pair_in_a_matrix_is_never_summed():
    with pytest.warns(fastrec.FastrecWarning, match="1 earlier rating "):
        data = fastrec.as_ratings(scipy.sparse.coo_array(([1, 0, 5], ([0, 1, 0], [0, 0, 0]))))
    assert (rows(data), data.duplicates) == ([(1, 0, 0), (0, 0, 5)], 1)


@pytest.mark.filterwarnings("ignore::fastrec.FastrecWarning")
@given(st.lists(st.tuples(*[st.integers(0, 3)] * 4), min_size=1), st.booleans())
def test_a_repeated_pair_keeps_its_latest_rating_in_source_order(records, timed):
    latest = {}
    for row in sorted(range(len(records)), key=lambda row: records[row][3] * timed):
        latest[records[row][:2]] = row
    data = fastrec.as_ratings(tuple(zip(*records, strict=True))[: 3 + timed])
    assert rows(data) == [records[row][:3] for row in sorted(latest.values())]
    assert data.duplicates == len(records) - len(latest)


def test_missing_ratings_are_left_out_with_their_ids():
    frame = pd.DataFrame({"user": list("abc"), "item": list("xyz"), "rating": [1, None, 2]})
    with pytest.warns(fastrec.FastrecWarning, match="1 row with no rating"):
        data = fastrec.as_ratings(frame)
    assert (rows(data), data.missing, data.shape) == ([("a", "x", 1), ("c", "z", 2)], 1, (2, 2))


@pytest.mark.parametrize("value", [np.inf, 1e300, -3e38, "five"])
def test_bad_ratings_are_named_with_their_row(value):
    with pytest.raises(fastrec.DataError, match=r"row 1 .*the rating"):
        fastrec.as_ratings((["a", "b"], ["x", "y"], [1, value]))


@pytest.mark.parametrize(
    "data", ["ratings.csv", np.ones((3, 3)), ([1], [1, 2], [3]), ("a", "x", 5), ([], [], []), None]
)
def test_other_things_are_refused(data):
    with pytest.raises(fastrec.DataError):
        fastrec.as_ratings(data)


@given(st.sets(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1), st.integers(1, 3))
def test_core_equals_removing_one_rating_at_a_time(pairs, k):
    data, left = fastrec.as_ratings(tuple(zip(*pairs, strict=True))), set(pairs)
    while thin := [p for p in left if any(sum(p[s] == q[s] for q in left) < k for s in (0, 1))]:
        left.remove(thin[0])
    if left:
        assert {row[:2] for row in rows(data.core(k))} == left
    else:
        with pytest.raises(fastrec.DataError, match="among themselves"):
            data.core(k)


def test_a_frames_time_column_is_not_taken_for_ratings():
    frame = pd.DataFrame({"a": [1, 2], "b": [3, 4], "c": pd.to_datetime(["1970-01-02"] * 2)})
    data = fastrec.as_ratings(frame)
    assert data.implicit
    assert data.timestamps.tolist() == [86_400] * 2


def test_the_callers_arrays_are_neither_changed_nor_kept():
    users, values = np.array([1, 0], np.int32), np.array([2, 3], np.float32)
    data = fastrec.as_ratings((users, users, values))
    assert (users.tolist(), values.tolist()) == ([1, 0], [2, 3])
    users[:], values[:] = 9, 9
    assert rows(data) == [(1, 1, 2), (0, 0, 3)]


@pytest.mark.parametrize("count", [10, 30, 1001])
def test_split_is_the_reference_split(count):
    ids = np.arange(count)
    train, test = fastrec.as_ratings((ids, ids, ids)).split(test=0.1, seed=0)
    order, cut = np.random.default_rng(0).permutation(count), int(0.9 * count)
    assert train.values.tolist() == order[:cut].tolist()
    assert test.values.tolist() == order[cut:].tolist()
    assert train.users.labels.tolist() == sorted(order[:cut])


@pytest.mark.parametrize("test", [0, 1, 10, 0.99])
def test_a_split_with_an_empty_side_is_refused(test):
    with pytest.raises(fastrec.SettingError):
        fastrec.as_ratings(([1, 2], [1, 2], [1, 2])).split(test)
