import dataclasses
import json
import os
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastrec
from fastrec.models.registry import MODELS
from fastrec.storage import model_file, tensors
from tests.support import ROOT


@pytest.fixture(scope="module")
def model():
    return fastrec.UAutoRec(hidden=(3, 2)).fit((list("aabc"), list("xyxy"), [1, 2, 4, 5]))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("models") / "model.fastrec"


@pytest.mark.filterwarnings("ignore::fastrec.FastrecWarning")
@pytest.mark.parametrize("name", [name for name in MODELS if name != "together"])
def test_files_of_format_1_still_open(name):
    """These files are never rewritten: they stand for the ones that users have."""
    folder = ROOT / "tests" / "format-1"
    stored = fastrec.load(folder / f"{name}.fastrec")
    wanted = json.loads((folder / f"{name}.json").read_text(encoding="utf-8"))
    got = stored.predict(wanted["users"], wanted["items"])
    np.testing.assert_allclose(got, wanted["predictions"], atol=1e-5)
    assert stored.titles_ == wanted["titles"]


def test_a_file_of_format_3_still_opens_and_counts_events():
    folder = ROOT / "tests" / "format-3"
    wanted = json.loads((folder / "mf.json").read_text(encoding="utf-8"))
    listed = fastrec.load(folder / "mf.fastrec").recommend_for(wanted["events"], n=3)
    assert listed["item"].tolist() == wanted["items"]
    np.testing.assert_allclose(listed["score"], wanted["scores"], atol=1e-5)


def test_a_file_of_format_2_still_opens():
    folder = ROOT / "tests" / "format-2"
    wanted = json.loads((folder / "lists.json").read_text(encoding="utf-8"))
    lists = fastrec.load(folder / "biased-svd.fastrec").recommend(
        popularity=1
    )  # as by default then
    assert lists["item"].tolist() == wanted


@given(st.data())
def test_a_file_that_is_cut_short_or_altered_is_refused(model, path, data):
    model.save(path)
    content = bytearray(path.read_bytes())
    at = data.draw(st.integers(0, len(content) - 1))
    if data.draw(st.booleans()):
        del content[at:]
    else:
        content[at] ^= data.draw(st.sampled_from([1, 4, 64, 255]))
    path.write_bytes(content)
    with pytest.raises(fastrec.ModelFileError):
        fastrec.load(path)


def test_a_pickle_is_refused_and_not_run(path, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path.write_bytes(pickle.dumps(Payload()))
    with pytest.raises(fastrec.ModelFileError, match="not a fastrec model"):
        fastrec.load(path)
    assert not (tmp_path / "ran").exists()


def test_a_later_format_asks_for_an_upgrade(path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(tensors, "NEWEST_FORMAT", tensors.NEWEST_FORMAT + 1)
        tensors.write(path, {})
    with pytest.raises(fastrec.ModelFileError, match="upgrade fastrec"):
        fastrec.load(path)


def test_parts_that_do_not_fit_together_are_refused_despite_a_good_checksum(model, path):
    fitted, replace = model.fitted, dataclasses.replace
    history = replace(fitted.data.history, indices=fitted.data.history.indices + 5)
    for forged in (
        replace(fitted, learned=fitted.learned | {"decoder": np.zeros((1, 2), np.float32)}),
        replace(fitted, learned=fitted.learned | {"codes": fitted.arrays["codes"] * np.nan}),
        replace(fitted, settings=fitted.settings | {"hidden": 10**9}),
        replace(fitted, settings=fitted.settings | {"hidden": None}),
        replace(fitted, data=replace(fitted.data, history=history)),
        replace(fitted, model="other"),
    ):
        model_file.write(path, forged)
        with pytest.raises(fastrec.ModelFileError):
            fastrec.load(path)


def test_a_failed_save_leaves_the_old_file_whole(model, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "model").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(fastrec.ModelFileError, match="No space left"):
        model.save(tmp_path / "model")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_saving_follows_a_link_and_keeps_permissions(model, tmp_path):
    (tmp_path / "private").touch(0o600)
    (tmp_path / "link").symlink_to("private")
    model.save(tmp_path / "link")
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600
    assert fastrec.load(tmp_path / "private").get_params() == model.get_params()
