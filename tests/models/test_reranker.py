"""What `reranker` adds to the contract of every model."""

import numpy as np
import pandas as pd
import pytest

import fastrec
from fastrec.kernels.cpu.device import Cpu
from fastrec.kernels.layout import Rule, pad
from fastrec.models.ensemble import network, reranker
from fastrec.serving.codes import Ids
from fastrec.serving.query import Query
from fastrec.training.parameters import Weights
from tests.support import tasteful, wandering


@pytest.fixture(scope="module")
def parts():
    return wandering(500, 400).split(1, by="last")


@pytest.fixture(scope="module")
def model(parts):
    return fastrec.Reranker(split="last", shortlist=10).fit(parts[0])


def test_the_gradient_is_that_of_finite_differences():
    rng = np.random.default_rng(0)
    is_relevant = np.array([1, 0, 0, 1, 1, 0, 0, 0, 1], bool)
    batch = network.Examples(
        np.array([3, 5, 1]), pad(rng.normal(size=(9, 4)), np.float64), is_relevant
    )

    def at(point):
        weights = Weights(Cpu(1), np.float64, Rule.RECORD, 0)
        fit = network.Network(weights, np.zeros(4), 3, 1)
        weights.assign(point)
        return fit.step(batch), weights.gradients()

    shapes = {"weights1": (4, 3), "bias1": 3, "weights2": 3, "direct_weights": 4}
    point = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    loss, gradients = at(point)
    x = batch.inputs[:, :4]
    scores = (x @ point["weights1"] + point["bias1"]).clip(0) @ point["weights2"] + x @ point[
        "direct_weights"
    ]
    by_user = zip(np.split(scores, [3, 8]), np.split(is_relevant, [3, 8]), strict=True)
    plain = np.mean([np.logaddexp.reduce(own) - own[hits].mean() for own, hits in by_user])
    assert loss == pytest.approx(
        plain + 5e-4 * sum(np.sum(point[n] ** 2) for n in point if n != "bias1")
    )
    for name, gradient in gradients.items():
        for place in np.ndindex(gradient.shape):
            step = np.zeros(gradient.shape)
            step[place] = 1e-6
            above, below = (at(point | {name: point[name] + each})[0] for each in (step, -step))
            assert gradient[place] == pytest.approx((above - below) / 2e-6, abs=1e-7)


@pytest.mark.parametrize("by", ["time", "last"])
def test_no_signal_sees_the_rows_that_it_is_to_foresee(by, monkeypatch):
    def inputs(rows):
        seen = []

        def spy(signals, trial, *_):
            everything = np.indices((50, len(trial.data.items)), np.int32).reshape(2, -1)
            query = Query(Ids(np.arange(50, dtype=np.int32)), signals.likes.history)
            seen.append(signals.at(query, *everything, Cpu(1)))
            return []

        monkeypatch.setattr(reranker, "examples_of", spy)
        monkeypatch.setattr(reranker, "_MOST_TRIALS", 1)
        fastrec.Reranker(split=by, include_seen=True).fit(rows)
        return seen[0]

    rows = wandering(150, 60).to_frame()[["user", "item", "timestamp"]]
    rows = rows.sort_values("timestamp", ignore_index=True)
    is_later = (
        rows.index >= 0.9 * len(rows) if by == "time" else ~rows.duplicated("user", keep="last")
    )
    other = rows.assign(
        item=rows["item"].mask(is_later, 7), timestamp=rows["timestamp"] + 1e6 * is_later
    )
    np.testing.assert_array_equal(inputs(rows), inputs(other))
    assert not np.array_equal(
        inputs(rows), inputs(rows.assign(item=rows["item"].mask(rows.index == 0, 7)))
    )


def test_it_beats_its_time_blind_members_and_scores_a_pair_alike_in_any_list(model, parts):
    ndcg = fastrec.evaluate(model, parts[1])["ndcg"]
    assert ndcg > 1.3 * fastrec.evaluate(fastrec.MF().fit(parts[0]), parts[1])["ndcg"]
    for listed in (model.recommend([3, 4]), model.recommend(3, candidates=range(200, 230))):
        np.testing.assert_allclose(
            listed["score"], model.predict(listed["user"], listed["item"]), 1e-6
        )
    assert len(model.recommend(3, 150)) == 150


def test_an_update_moves_the_next_list_at_once_and_the_file_keeps_it(model, tmp_path):
    model.save(tmp_path / "model")
    own = fastrec.load(tmp_path / "model")
    far = (own.recommend(3, 1)["item"].item() + 200) % 380
    later = pd.DataFrame(
        {"user": [3, 3, "new"], "item": [far, far + 1, far], "time": 1e6 + np.arange(3)}
    )
    own.update(later).save(tmp_path / "model")
    assert all(0 < item - far < 6 for item in own.recommend([3, "new"], 1)["item"])
    assert 0 < own.recommend_for([far + 100, far], 1)["item"].item() - far < 6
    pd.testing.assert_frame_equal(
        fastrec.load(tmp_path / "model").recommend([3, 4]), own.recommend([3, 4])
    )


def test_auto_keeps_it_alone_where_it_gains():
    rng, rows = np.random.default_rng(0), wandering(300, 100).to_frame()
    habits = rng.integers(0, 100, 300)[rows["user"]]  # which no member can tell from other items
    rows["item"] = np.where(rng.random(len(rows)) < 0.5, habits, rows["item"])
    auto = fastrec.Auto(include_seen=True).fit(rows[["user", "item", "timestamp"]])
    assert [each["model"] for each in auto.settings_["members"]] == ["reranker"]


def test_it_reads_features_and_lists_an_item_that_has_nothing_else():
    ratings, _, items = tasteful(200, 60, 3000)
    known = ratings.take(ratings.items.labels[ratings.item_codes] != 5)
    model = fastrec.Reranker().fit(known, item_features=items)
    assert model.settings_["members"][-1]["model"] == "semi-ae"
    assert model.recommend(3, candidates=[5])["item"].tolist() == [5]
    assert model.predict(range(1, 20), 5, unknown="error").std() > 0


def test_validation_rows_join_the_history_and_fit_no_weight(model, parts):
    held = fastrec.Reranker(split="last", shortlist=10).fit(wandering(500, 400), validation=1)
    np.testing.assert_array_equal(held.weights1_, model.weights1_)
    assert held.item_counts_.sum() > model.item_counts_.sum()


def test_auto_fits_it_once_where_the_budget_has_no_room_to_compare(parts):
    one_fit = fastrec.Auto()._member_seconds(
        {"model": "reranker"}, fastrec.Auto().training_data(parts[0])
    )
    plans = (
        fastrec.Auto(time_budget=times * one_fit).settings_for(parts[0]) for times in (0.9, 1.5, 9)
    )
    short, one, ample = ([each["model"] for each in plan["members"]] for plan in plans)
    assert "reranker" not in short
    assert one == ["reranker"] == ample[:1] != ample
