"""Candidates and exclusions, for lists and for neighbours."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastrec
from fastrec.serving import top_n
from tests.models_by_kind import EVERY_KIND, fitted

OWN = {"u3": [30, 44, 51, 30, 99, 72], "u9": range(40, 90), "nobody": [21, 22, 23]}
BARRED = {"u9": [41, 42, 43, 44, 45], "u4": [30]}
LONG = pd.DataFrame([(u, i) for u, items in OWN.items() for i in items], columns=["user", "item"])


@pytest.fixture(scope="module")
def model():
    return fitted(("biased-svd", ()))


def picked(whole, allowed, barred, n, key="user"):
    """From the lists of all items, by plain pandas."""
    pairs = zip(whole[key], whole["item"], strict=True)
    kept = [i in allowed.get(u, ()) and i not in barred.get(u, ()) for u, i in pairs]
    return whole[kept].groupby(key, sort=False).head(n)


def assert_same_lists(got, wanted, key="user"):
    assert got[key].tolist() == wanted[key].tolist()
    np.testing.assert_allclose(got["score"], wanted["score"], atol=1e-4)
    is_tied = wanted["score"].round(3).duplicated(keep=False).to_numpy()
    assert got["item"][~is_tied].tolist() == wanted["item"][~is_tied].tolist()


@EVERY_KIND
@pytest.mark.parametrize("include_seen", [False, True])
@pytest.mark.filterwarnings("ignore:.*general list")
def test_each_user_has_their_own_candidates_and_exclusions(kind, include_seen, monkeypatch):
    model = fitted(kind).set_params(include_seen=include_seen)
    whole, everything = model.recommend([*OWN], 200), dict.fromkeys(OWN, range(200))
    for allowed, given_as in ((OWN, OWN), (everything, None)):
        got = model.recommend([*OWN], 200, candidates=given_as, exclude=BARRED)
        assert_same_lists(got, picked(whole, allowed, BARRED, 200))
    wanted = picked(whole, dict.fromkeys(OWN, OWN["u9"]), dict.fromkeys(OWN, BARRED["u9"]), 200)
    for few in (256, 0):  # by scoring pairs, and by a pass over the catalogue
        monkeypatch.setattr(top_n, "_FEW_CANDIDATES", few)
        shared = {"n": 200, "candidates": OWN["u9"], "exclude": BARRED["u9"]}
        assert_same_lists(model.recommend([*OWN], **shared), wanted)
        assert_same_lists(model.recommend("u9", **shared), wanted[wanted["user"] == "u9"])


@pytest.mark.filterwarnings("ignore:.*general list")
def test_a_mapping_a_frame_a_file_and_a_prepared_set_are_alike(model, tmp_path):
    wanted = model.recommend(n=3, candidates=OWN)
    assert sorted(set(wanted["user"])) == sorted(OWN)
    LONG.to_parquet(tmp_path / "own.parquet")
    LONG[["item", "user"]].rename(columns=str.upper).to_csv(
        tmp_path / "a.csv", sep=";", index=False
    )
    LONG.to_csv(tmp_path / "b.csv", index=False, header=False)
    arrays = {user: np.array(items) for user, items in OWN.items()}
    for form in (arrays, LONG, pa.table(LONG), *tmp_path.iterdir()):
        for each in (form, fastrec.ItemSet(form)):
            pd.testing.assert_frame_equal(model.recommend(n=3, candidates=each), wanted)
    positions, _ = model.recommend_array("u9", 3, candidates=OWN)
    assert model.item_ids_[positions].tolist() == wanted.query("user == 'u9'")["item"].tolist()


@pytest.mark.parametrize(
    "text",
    [
        "30\n44\n",
        "item\r\n30\r\n\r\n44",
        "In stock, May\nItem ID\n30\n44",
        "sku,,\n30,,\n44,,",
        '"30"\n  \n 44 ',
        "30;\n44;\n",
    ],
)
def test_a_file_of_one_column_holds_for_everyone(model, text, tmp_path):
    (tmp_path / "stock").write_text(text, "utf-8-sig", newline="")
    lists = model.recommend(["u1", "u2"], candidates=tmp_path / "stock", include_seen=True)
    assert sorted(lists["item"]) == [30, 30, 44, 44]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("user\nu1\n", "columns 'user'"),
        ("user,item\nu1,\n", "item id is missing"),
    ],
)
def test_a_file_without_items_is_refused(text, cause, tmp_path):
    (tmp_path / "stock").write_text(text)
    with pytest.raises(fastrec.DataError, match=cause):
        fastrec.ItemSet(tmp_path / "stock")


def test_what_is_unclear_is_named(model):
    with pytest.raises(fastrec.DataError, match="name two of them user and item"):
        model.recommend("u1", candidates=pd.DataFrame({"item": [30], "left": [4]}))
    with pytest.raises(fastrec.DataError, match="plain lists"):
        model.recommend_for([30], exclude=BARRED)
    with pytest.warns(fastrec.FastrecWarning, match="1 of 2 lists had no candidates"):
        assert set(model.recommend(["u1", "u3"], candidates=OWN)["user"]) == {"u3"}
    with pytest.warns(fastrec.FastrecWarning, match="none of those users"):
        model.recommend("u1", exclude={1: [30]})
    assert model.recommend("u1", candidates={}).empty
    assert len(model.recommend("u1", exclude={})) == 10


def test_a_prepared_set_follows_updates_and_other_filters(monkeypatch):
    monkeypatch.setattr(top_n, "_FEW_CANDIDATES", 0)
    model, stock = fitted(("mf", ())), fastrec.ItemSet([*range(30, 70), "late"])
    with pytest.warns(fastrec.FastrecWarning, match="left out 1 candidate"):
        best = model.recommend("u1", 3, candidates=stock)["item"].tolist()
    for barred in (best[:1], fastrec.ItemSet(best[:1])):
        assert (
            model.recommend("u1", 2, candidates=stock, exclude=barred)["item"].tolist() == best[1:]
        )
    assert model.recommend("u1", 3, candidates=stock)["item"].tolist() == best
    model.update((["u2"], ["late"], [5]))
    assert "late" in model.recommend("u1", 99, candidates=stock)["item"].tolist()


ITEMS = st.lists(st.integers(21, 120), max_size=30)
USERS = st.dictionaries(st.sampled_from(["u1", "u2", "u3"]), ITEMS, min_size=1)


@given(USERS, USERS, st.integers(1, 9))
def test_any_filters_pick_from_the_whole_list(model, allowed, barred, n):
    allowed = {
        user: np.intersect1d(own, model.item_ids_).astype(int) for user, own in allowed.items()
    }
    barred = {user: [*own, 30] for user, own in barred.items()}
    got = model.recommend([*allowed], n, candidates=allowed, exclude=barred)
    assert_same_lists(got, picked(model.recommend([*allowed], 200), allowed, barred, n))


@EVERY_KIND
def test_the_neighbours_of_all_items_are_those_of_each(kind):
    model = fitted(kind)
    whole = model.similar_items(n=200)
    assert whole["source"].unique().tolist() == model.item_ids_.tolist()
    assert not (whole["source"] == whole["item"]).any()
    one = model.similar_items(44, 200).assign(source=44)
    assert_same_lists(one, whole[whole["source"] == 44], "source")
    allowed, barred = {30: range(40, 60), 44: [44, 45, 46]}, {30: [41]}
    got = model.similar_items(n=200, candidates=allowed, exclude=barred)
    assert_same_lists(got, picked(whole, allowed, barred, 200, "source"), "source")
    users = model.similar_users(n=200)
    np.testing.assert_allclose(
        model.similar_users("u7", 200)["score"], users.query("source == 'u7'")["score"], atol=1e-4
    )


def test_by_default_popularity_lifts_no_item_that_the_user_will_dislike():
    users = np.arange(60)
    hit, gem = (users[1:], ["hit"] * 59, [2] * 59), (users[1:4], ["gem"] * 3, [5] * 3)
    rows = (
        np.concatenate(each)
        for each in zip(hit, gem, (users, ["any"] * 60, [4.5] * 60), strict=True)
    )
    model = fastrec.Baseline().fit(tuple(rows))
    for candidates in (None, ["hit", "gem"]):
        table = model.recommend(0, candidates=candidates)
        assert table["item"].tolist() == ["gem", "hit"]
        np.testing.assert_allclose(table["prediction"], model.predict(0, table["item"]), atol=1e-5)
    assert model.recommend(0, popularity=3)["item"].tolist() == ["hit", "gem"]


@pytest.mark.parametrize("ids", [["a", "b"], [1, "b"], [1, 2]])
def test_a_table_is_what_pandas_would_make_and_is_its_owners(ids):
    model = fastrec.Popular(include_seen=True).fit((ids, ids))
    table = model.recommend(ids[1])
    pd.testing.assert_frame_equal(
        table, pd.DataFrame(table.to_dict("list")), check_dtype=ids[0] != 1 or ids[1] == 2
    )
    table.columns.name, table.loc[0, "score"], table["more"] = "mine", 7.0, 1
    again = model.recommend(ids[1])
    assert (again.columns.name, again.shape, again["score"][0]) == (None, (2, 4), 1)
