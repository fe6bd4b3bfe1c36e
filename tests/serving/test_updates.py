"""Updates give what a refit would, and take no input for something else."""

import copy

import numpy as np
import pandas as pd
import pytest

import fastrec
from fastrec.commands import main
from tests.models_by_kind import RATERS


def fed(model, rows, calls):
    model = copy.copy(model)
    for part in np.array_split(np.arange(len(rows)), calls):
        model.update(rows.iloc[part])
    return model


@pytest.mark.parametrize(("name", "calls"), [("mf", 200), ("u-autorec", 10)])
def test_new_items_get_their_share_however_their_rows_are_cut(real_file, name, calls):
    train, test = fastrec.load_dataset(real_file("ml-100k.zip")).split(0.1, 0)
    new = np.random.default_rng(0).permutation(train.items.labels)[: len(train.items) // 10]
    frame, model = train.to_frame(), fastrec.create(name, objective="ranking")
    is_new = frame["item"].isin(new)
    without = model.clone().fit(frame[~is_new])
    models = (
        without,
        fed(without, frame[is_new], 1),
        fed(without, frame[is_new], calls),
        model.fit(frame),
    )
    none, one, many, _ = (fastrec.evaluate(each, test)["ndcg"] for each in models)
    _, *shares, refit = (each.recommend()["item"].isin(new).mean() for each in models)
    assert none + 0.01 < one == pytest.approx(many, abs=0.003)
    assert 0.5 * refit < min(shares) <= max(shares) < 1.5 * refit


@pytest.mark.parametrize("model", [fastrec.MF(objective="ranking"), fastrec.PMF()], ids=repr)
@pytest.mark.parametrize("order", [None, "user", "item"])
def test_new_items_and_new_users_do_not_drift(model, order, split):
    frame = split[0].to_frame()
    is_late = (frame["item"] % 10 == 0) | (frame["user"] % 3 == 0)
    model, rows = model.clone().fit(frame[~is_late]), frame[is_late]
    one, many = fed(model, rows, 1), fed(model, rows.sort_values(order) if order else rows, 12)
    pairs = frame["user"], frame["item"]
    wanted = one.predict(*pairs)
    assert np.std(many.predict(*pairs) - wanted) < 0.1 * wanted.std()


def test_a_user_of_new_items_alone_gets_personal_scores(split):
    model = fastrec.BiasedSVD().fit(split[0])
    twin = split[0].to_frame().query("item <= 30")
    model.update(twin.assign(item=twin["item"] + 1000))
    stars = model.predict(7, range(1, 31))
    model.update((["new"] * 30, range(1001, 1031), stars))
    others = range(31, 201)
    gaps = [model.predict(user, others) - model.predict(7, others) for user in ("new", 8)]
    assert gaps[0].std() < 0.6 * gaps[1].std()


def rating_of(model, user, item):
    items, values = model.predictor.history.row(model.user_ids_.tolist().index(user))
    return values[model.item_ids_[items] == item].item()


@pytest.mark.parametrize("validation", [None, 0.3])
@pytest.mark.parametrize("start", [10**9, 0.5, -(10**12)])
@pytest.mark.parametrize("name", ["baseline", "blend"])
def test_an_older_rating_does_not_replace_a_newer(name, start, validation, tmp_path):
    frame = fastrec.synthetic_ratings(30, 20, 100).to_frame()
    frame["timestamp"] = start + 2 * np.arange(100)
    model = fastrec.create(name, epochs=2).fit(frame, validation=validation)
    model.save(tmp_path / "model")
    frame = frame[frame["user"].isin(model.user_ids_) & frame["item"].isin(model.item_ids_)]
    user, item, rating, time = next(frame.itertuples(index=False))
    with pytest.warns(fastrec.FastrecWarning, match=f"left out {len(frame)} ratings older"):
        model = fastrec.load(tmp_path / "model").update(
            frame.assign(rating=2.5, timestamp=frame["timestamp"] - 1)
        )
    assert rating_of(model, user, item) == rating
    model.update(frame.assign(rating=3.5, timestamp=frame["timestamp"] + 1)).save(
        tmp_path / "model"
    )
    with pytest.warns(fastrec.FastrecWarning, match="left out 1 rating older"):
        model = fastrec.load(tmp_path / "model").update(([user], [item], [1], [time]))
    assert rating_of(model, user, item) == 3.5
    assert rating_of(model.update(([user], [item], [4.5], [time + 1])), user, item) == 4.5
    assert rating_of(model.update(([user], [item], [1.5])), user, item) == 1.5  # undated is now


def test_the_commands_keep_times_and_refuse_ambiguous_ones(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, rows in {
        "fit": "a,x,5,2024-03-01\nb,x,1,2024-01-01",
        "older": "a,x,1,2024-02-01\nb,x,2,2024-02-01",
        "ambiguous": "a,x,1,01/04/2024",
    }.items():
        (tmp_path / name).write_text(f"user,item,rating,date\n{rows}\n")
    main.run(["fit", "--model", "baseline", "--data", "fit", "--out", "model"])
    main.run(["update", "model", "older", "--out", "model"])
    assert [rating_of(fastrec.load("model"), user, "x") for user in "ab"] == [5, 2]
    with pytest.raises(SystemExit):
        main.run(["update", "model", "ambiguous", "--out", "model"])
    assert "--date-format" in capsys.readouterr().err


def test_ratings_off_the_scale_are_named(split):
    model = fastrec.BiasedSVD().fit(split[0])
    for use in (
        lambda stars: model.update((["new"], [1], [stars])),
        lambda stars: model.recommend_for({1: stars}),
    ):
        for stars in (500, 10, -4):
            with pytest.raises(fastrec.DataError, match=f"scale is 1 to 5.* such as {stars},"):
                use(stars)
        with pytest.warns(fastrec.FastrecWarning, match="such as 0.5, .* nearest end"):
            use(0.5)


@pytest.mark.parametrize("name", RATERS)
def test_a_new_user_counts_when_all_before_had_one_mean(name):
    model = fastrec.create(name).fit((list("aabbcc"), list("xyyzzx"), [1, 5] * 3))
    model.update((["low", "low", "high", "high"], list("xyxy"), [1, 1, 5, 5]))
    low, high = model.predict(["low", "high"], "z")
    assert low < 2.6 < 3.4 < high


def test_ease_finds_the_neighbours_of_updated_users(split):
    frame = split[0].to_frame()
    is_late = (frame["user"] % 7 == 0) | (frame["item"] == 3)
    model, refit = (
        fastrec.EASE().fit(frame[~is_late]).update(frame[is_late]),
        fastrec.EASE().fit(frame),
    )
    for user in (1, 7):
        got, wanted = (
            each.similar_users(user, 300).set_index("user")["score"] for each in (model, refit)
        )
        pd.testing.assert_series_equal(got.sort_index(), wanted.sort_index())
