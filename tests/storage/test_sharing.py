"""Files without ratings or without some users, and files that processes share."""

import mmap
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastrec
from fastrec.data import sorted_ids
from fastrec.data.ids import Vocabulary
from fastrec.storage import tensors as files
from tests.models_by_kind import EVERY_KIND, fitted, small

LATER = ["u5", "new", "new", "other"], ["late", 30, "late", 44], [5, 4, 3, 2]


def tensors_in(path):
    with files.opened(path, "model") as tensors:
        return dict(tensors)


@pytest.fixture
def everything_is_large(monkeypatch):
    monkeypatch.setattr(files, "LARGE_BYTES", 0)
    monkeypatch.setattr(sorted_ids, "MANY", 1)


@EVERY_KIND
@pytest.mark.parametrize("is_updated", [False, True])
def test_without_its_history_a_model_holds_no_rating_and_still_serves(kind, is_updated, tmp_path):
    model = fitted(kind).update(LATER) if is_updated else fitted(kind)
    model.save(path := tmp_path / "model", history=False)
    stored = tensors_in(path)
    own = [name for name in stored if name.endswith(("indices", "times")) and stored[name].size]
    assert [name for name in own if not name.endswith("weights.indices")] in (
        [],
        ["item_features.indices"],
    )
    fastrec.load(path).save(path)
    shared = fastrec.load(path)
    for items in ([30, 44, 51], []):
        got, wanted = (each.recommend_for(items, 200) for each in (shared, model))
        np.testing.assert_allclose(got["score"], wanted["score"], atol=1e-4)
    if model.predictor.scorer.reads_history:
        with pytest.raises(fastrec.DataError, match="recommend_for"):
            shared.recommend("u5")
    else:
        pd.testing.assert_frame_equal(shared.recommend(), model.recommend(include_seen=True))
        np.testing.assert_array_equal(
            shared.forget("u1").predict("u5", 30), model.forget("u1").predict("u5", 30)
        )
    for refused in (lambda: shared.update(LATER), lambda: shared.explain("u5", 30)):
        with pytest.raises(fastrec.DataError, match="saved without them"):
            refused()


@EVERY_KIND
def test_a_forgotten_user_leaves_no_trace_and_the_others_stay(kind, tmp_path):
    model, gone = (
        fitted(kind).update(LATER),
        ["u3", "u5", "new", "u0"],
    )  # the last has features only
    if not model.takes_features:
        gone.pop()
    kept = [user for user in model.user_ids_.tolist() if user not in gone]
    before, count = model.predict(kept, 44, clip=False), model.item_counts_.sum()
    own = sum(len(model.explain(user, 30)) for user in gone[:3])
    model.forget(gone).save(tmp_path / "model")
    assert not any(f'"{user}"'.encode() in (tmp_path / "model").read_bytes() for user in gone)
    for each in (model, fastrec.load(tmp_path / "model")):
        assert (each.user_ids_.tolist(), each.item_counts_.sum()) == (kept, count - own)
        assert set(each.explain("other", 30)["item"]) == {44}
        # Counts and shares of the users are among what these score from.
        by_totals = each.predictor.ranks * (0.3 * np.ptp(before) + 0.2 * np.abs(before).max())
        np.testing.assert_allclose(
            each.predict(kept, 44, clip=False), before, atol=by_totals + 1e-5
        )
    with pytest.raises(fastrec.UnknownIdError):
        model.forget(["u1", "u3"])
    assert "u1" in model.user_ids_


def test_eases_user_system_is_solved_again_without_the_user():
    model, rest = (
        fastrec.EASE(reg=5, system="users").fit(small()),
        small().to_frame().query("user != 'u3'"),
    )
    again = fastrec.EASE(reg=5, system="users").fit(rest)
    got, wanted = (each.predict("u1", again.item_ids_) for each in (model.forget("u3"), again))
    np.testing.assert_allclose(got, wanted, atol=1e-5)


@EVERY_KIND
@pytest.mark.usefixtures("everything_is_large")
def test_a_mapped_model_is_the_same_model(kind, tmp_path):
    model = fitted(kind)
    for _ in range(2):
        model.save(path := tmp_path / "model")
        loaded = fastrec.load(path)
        loaded.save(path)  # which must not disturb it
        for each in (loaded, fastrec.load(path)):
            pd.testing.assert_frame_equal(each.recommend(), model.recommend(), atol=1e-5)
        for name, array in model.fitted.arrays.items():
            if isinstance(array, np.ndarray):
                np.testing.assert_array_equal(getattr(loaded, f"{name}_"), array)
        pd.testing.assert_frame_equal(
            loaded.update(LATER).recommend(), model.update(LATER).recommend(), atol=1e-5
        )


@pytest.mark.usefixtures("everything_is_large")
def test_serving_from_a_mapped_file_copies_none_of_it(tmp_path):
    users = np.array([f"user{number}" for number in range(20_000)], object)
    model = fastrec.BiasedSVD(factors=126, epochs=1).fit(
        (users, np.arange(20_000) // 4, np.arange(20_000) % 5)
    )
    model.save(path := tmp_path / "model")

    def serve():
        loaded = fastrec.load(path)
        (
            loaded.recommend("user7"),
            loaded.recommend("user7", candidates=[1, 2]),
            loaded.predict("user9", 4),
        )
        return loaded

    serve()  # which compiles
    tracemalloc.start()
    loaded = serve()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    array = loaded.predictor.scorer.matrices.users
    while isinstance(array, np.ndarray):
        array = array.base
    assert isinstance(array.obj, mmap.mmap)
    assert held < model.item_factors_.nbytes / 4


@pytest.mark.usefixtures("everything_is_large")
@pytest.mark.parametrize("name", ["bayes-mf", "graph-filter", "next-item", "ease"])
def test_a_mapped_file_is_checked_like_any_other(name, tmp_path):
    fitted((name, ())).save(path := tmp_path / "model")
    stored, content = (
        {key: each.copy() for key, each in tensors_in(path).items()},
        bytearray(path.read_bytes()),
    )
    content[-200] ^= 1
    (bad := tmp_path / "bad").write_bytes(content)
    with pytest.raises(fastrec.ModelFileError, match="checksum"):
        fastrec.load(bad)
    for key in [key for key in stored if key.startswith("laid_out")] + ["users.ends", "users.text"]:
        files.write(bad, stored | {key: stored[key][:-1]})
        with pytest.raises(fastrec.ModelFileError, match="damaged"):
            fastrec.load(bad)


IDS = st.one_of(
    st.lists(st.text("aé7-", min_size=1, max_size=3), min_size=1),
    st.lists(st.integers(-9, 99), min_size=1),
)


@given(IDS, IDS, IDS)
def test_searched_ids_have_the_codes_of_indexed_ones(first, added, asked):
    plain = Vocabulary.encode(first)[0]
    searched = sorted_ids.SortedVocabulary(sorted_ids.text_of(plain) or plain.labels)
    plain, searched = plain.extended(added), searched.extended(added)
    asked = [*asked, *first, *added]
    assert searched.lookup(asked).tolist() == plain.lookup(asked).tolist()
    assert searched.take(np.arange(len(plain))[::-1]).tolist() == plain.labels[::-1].tolist()
