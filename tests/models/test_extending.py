"""The three contracts, as the author of a model meets them."""

import numpy as np
import pandas as pd
import pytest

import fastrec
from fastrec.models.registry import MODELS
from fastrec.serving.scorer import Scorer
from tests import own_model
from tests.support import ROOT, python, triples

LOG = list("aaabb"), list("zxyyz"), [5, 4, 3, 2, 1], [30, 10, 20, 50, 40]


@pytest.fixture(autouse=True)
def registry():
    before = dict(MODELS)
    yield
    MODELS.clear()
    MODELS.update(before)


def test_the_manuals_model_is_short_and_prints_what_the_page_shows(tmp_path):
    (tmp_path / "together.py").write_text(own_model.CODE, encoding="utf-8")
    shown = python("together.py", cwd=tmp_path, env={"PYTHONPATH": str(ROOT)}).stdout
    assert f"```text\n{shown}```" in (ROOT / "docs/extending.md").read_text("utf-8")
    assert len(own_model.CODE.splitlines()) < 60
    del MODELS["together"]
    with pytest.raises(fastrec.ModelFileError, match=r"'together'.*fastrec\.register"):
        fastrec.load(tmp_path / "together.fastrec")


def test_it_joins_a_blend(split, tmp_path):
    members, pairs = [own_model.Together(decay=0.9), fastrec.ItemKNN()], triples(split[1])[:2]
    blend = fastrec.Blend(members=members, weights=[1, 3]).fit(split[0])
    blend.update((["new"], [1], [5])).save(tmp_path / "model")
    wanted = np.average([each.fit(split[0]).predict(*pairs) for each in members], 0, [1, 3])
    loaded = fastrec.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict(*pairs), wanted, rtol=1e-5)
    pd.testing.assert_frame_equal(loaded.recommend("new"), blend.recommend("new"))


class Spy(Scorer):
    def scores(self, query, device):
        self.asked = query.events().items.tolist(), query.events().weights.tolist(), query.now
        return np.zeros((len(query), 3))


class Everything(fastrec.Model):
    name = "everything"
    needs_events = True
    objective: str = fastrec.ranking_only()

    def _learn(self, data):
        events, member = data.events(), fastrec.Baseline().fit(data.to_ratings())
        return {
            "items": events.items,
            "times": events.times,
            "ratings": data.ratings(),
            "biases": member,
        }

    def _shapes(self, data):
        return {
            "items": fastrec.Dense((None,), np.int32),
            "times": fastrec.Dense((None,), np.float64),
            "ratings": fastrec.Sparse(data.history.shape),
            "biases": fastrec.Baseline,
        }

    def _scorer(self, data, learned):
        return Spy()


def test_a_model_receives_events_and_stores_typed_arrays_sparse_matrices_and_models(tmp_path):
    fastrec.register(Everything)().fit(LOG).save(tmp_path / "model")
    model = fastrec.load(tmp_path / "model")
    assert (model.items_.dtype, model.item_ids_[model.items_].tolist()) == ("int32", list("xyzzy"))
    assert model.times_.tolist() == [10, 20, 30, 40, 50]
    assert model.ratings_.to_scipy().toarray().tolist() == [[4, 3, 5], [0, 2, 1]]
    member = model.fitted.learned["biases"]
    assert member.predict("b", "x") == fastrec.Baseline().fit(LOG).predict("b", "x")


def test_events_keep_their_times_beside_a_validation_share(split):
    frame = split[0].to_frame().assign(timestamp=lambda rows: 1000.0 * rows["user"] - rows["item"])
    model = Everything().fit(frame, validation=0.1)
    np.testing.assert_array_equal(model.item_ids_[model.items_], -model.times_ % 1000)


def test_a_query_has_the_history_in_order_and_the_time():
    model = Everything().fit(LOG)
    model.recommend("b")
    assert model.predictor.scorer.asked == ([2, 1], [1, 2], 50)
    model.update((["b", "b", "b"], ["x", "z", "new"], [5, 4, 3], [45, 60, 70])).recommend("b")
    assert model.predictor.scorer.asked == ([0, 1, 2], [5, 2, 4], 70)
    model.recommend_for(["z", "new", "x", "z"])
    assert model.predictor.scorer.asked == ([2, 0, 2], [5, 5, 5], 70)


def test_mistakes_in_a_model_are_named(tmp_path):
    class Misdeclared(Everything):
        def _shapes(self, data):
            return {**super()._shapes(data), "items": (None,)}

    with pytest.raises(TypeError, match=r"disagree on \['items'\]"):
        Misdeclared().fit(LOG)

    class Foreign(Everything):
        def _learn(self, data):
            return {**super()._learn(data), "biases": fastrec.Baseline().fit(([1], [1], [3]))}

    with pytest.raises(TypeError, match="'biases' must be fitted on"):
        Foreign().fit(LOG)
    (model := Everything().fit(LOG)).predictor.scorer.scores = lambda *_: np.zeros((2, 3))
    with pytest.raises(ValueError, match="a row for each of 1 users"):
        model.recommend("a")

    class Nameless(fastrec.Baseline):
        def _defaults(self, data):
            return {"epochs": 1}

    with pytest.raises(fastrec.SettingError, match="has the name 'baseline'"):
        fastrec.register(Nameless)
    blend = fastrec.Blend(members=[Nameless()]).fit(LOG)
    assert blend.settings_["members"][0]["epochs"] == 1
    for model in (Nameless().fit(LOG), blend):
        with pytest.warns(fastrec.FastrecWarning, match="will load as baseline"):
            model.save(tmp_path / "model")
