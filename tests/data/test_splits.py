"""Splits of a log with repeats and equal times, and everything that holds out rows."""

import datetime
import json

import numpy as np
import pytest

import fastrec
from fastrec.commands import main
from fastrec.data.training_data import TrainingData
from fastrec.training import validation

DAY, MARCH = 86_400, 1_709_251_200  # the start of 2024-03-01


def log(users, items, times):
    """Events, each of which has its row's number plus 1 as its weight."""
    return fastrec.as_ratings((users, items, np.arange(len(users)) + 1, times), kind="events")


def numbers(*parts):
    return [sorted(int(value) - 1 for value in part.values) for part in parts]


def pairs(part):
    return set(map(tuple, part.to_frame()[["user", "item"]].to_numpy()))


@pytest.fixture(scope="module")
def shop():
    rng = np.random.default_rng(0)
    return log(*rng.integers(0, 25, (2, 600)), MARCH + DAY * rng.integers(-20, 5, 600))


@pytest.mark.parametrize("by", ["random", "user"])
def test_random_splits_keep_a_pairs_events_together(shop, by):
    folds = list(shop.folds(3, by=by))
    for train, test in (shop.split(0.3, by=by), shop.hold_out(0.3, 0, by), *folds):
        assert not pairs(train) & pairs(test)
        assert sorted(np.concatenate(numbers(train, test))) == list(range(600))
        assert len(pairs(test)) == pytest.approx(0.32 * len(pairs(shop)), rel=0.15)
    assert sorted(np.concatenate(numbers(*(test for _, test in folds)))) == list(range(600))


@pytest.mark.parametrize("by", ["random", "user"])
def test_repeats_do_not_change_which_pairs_are_drawn(shop, by):
    firsts = shop.take(~shop.to_frame().duplicated(["user", "item"]).to_numpy())
    assert pairs(shop.split(0.3, 4, by=by)[1]) == pairs(firsts.split(0.3, 4, by=by)[1])


def test_equal_times_stay_on_one_side():
    data = log([1] * 8, [1, 1, 2, 2, 3, 3, 1, 4], [3, 1, 2, 3, 2, 3, 4, 1])
    assert numbers(*data.split(0.25, by="time")) == [[1, 2, 4, 7], [0, 3, 5, 6]]
    folds = [numbers(*fold) for fold in data.folds(2, by="time")]
    assert folds == [[[1, 7], [2, 4]], [[1, 2, 4, 7], [0, 3, 5, 6]]]
    with pytest.raises(fastrec.SettingError, match="lower --folds"):
        data.folds(4, by="time")
    with pytest.raises(fastrec.SettingError, match="hold out less"):
        data.split(0.8, by="time")


@pytest.mark.parametrize(
    "date",
    ["2024-03-01", "2024-03-01T01:00+01:00", datetime.date(2024, 3, 1), np.datetime64(MARCH, "s")],
    ids=str,
)
def test_a_date_holds_out_from_that_moment_on(date):
    data = log([1, 1, 1], [1, 1, 2], [MARCH, MARCH - 1, MARCH + 1])
    assert numbers(*data.split(date)) == [[1], [0, 2]]


def test_each_users_last_rows():
    data = log([1, 1, 2, 1, 3, 3, 1], [9, 5, 5, 9, 5, 5, 1], [7, 9, 1, 2, 4, 3, 9])
    for split in (data.split(1, by="last"), data.hold_out(1, 0, "last")):
        assert numbers(*split) == [[0, 1, 2, 3, 5], [4, 6]]
    assert numbers(*data.split(5, by="last")) == [[2, 3, 5], [0, 1, 4, 6]]
    folds = [numbers(*fold) for fold in data.folds(2, by="last")]
    assert folds == [[[0, 2, 3, 5], [1]], [[0, 1, 2, 3, 5], [4, 6]]]


@pytest.mark.parametrize(
    ("test", "by", "cause"),
    [
        (0.1, "last", "whole number"),
        (1, "time", "--split last"),
        ("03/01/2024", "time", "a date such as 2024-03-01"),
        ("2024-13-01", "time", "must be a date"),
        ("2024-03-01", "user", "not a date"),
        ("2025-01-01", "time", "run from 2024-02-10 00:00 to 2024-03-05"),
    ],
)
def test_a_size_that_does_not_suit_is_refused(shop, test, by, cause):
    with pytest.raises(fastrec.SettingError, match=cause):
        shop.split(test, by=by)


def test_rows_that_a_model_passes_on_split_by_time(shop):
    rows = TrainingData.of(shop.pairs(), with_times=True).to_ratings()
    train, test = (part.entry_times() for part in rows.split("2024-03-01"))
    assert train.latest == train.values.max() < MARCH == test.values.min()
    with pytest.raises(fastrec.DataError, match="needs a column of times"):
        TrainingData.of(shop.pairs()).to_ratings().split(1, by="last")


@pytest.mark.parametrize(("size", "by"), [(0.2, "time"), ("2024-03-01", "random"), (2, "last")])
def test_fit_and_compare_hold_out_what_split_does(shop, size, by):
    train, test = shop.split(size, by=by)
    wanted = fastrec.evaluate(fastrec.Popular().fit(train), test)["ndcg"]
    model = fastrec.Popular().fit(shop, validation=size, split=by)
    assert model.validation_history_ == [pytest.approx(1 - wanted)]
    assert list(fastrec.cross_validate("popular", shop, test=size, by=by)["ndcg"]) == [wanted]


def test_a_split_without_validation_is_refused(shop):
    with pytest.raises(fastrec.SettingError, match="split needs validation"):
        fastrec.Popular().fit(shop, split="time")


@pytest.mark.parametrize(("size", "by"), [(0.1, "time"), (1, "last")])
def test_a_blend_weighs_on_its_kind_of_split(shop, size, by, monkeypatch):
    def spy(*arguments):
        made.append(hold_out(*arguments))
        return made[-1]

    made, hold_out, members = [], validation.hold_out, ["popular", "popular"]
    monkeypatch.setattr(validation, "hold_out", spy)
    fastrec.Blend(members=members, objective="ranking", split=by).fit(shop)
    other = fastrec.Blend(members=members, objective="ranking").fit(shop, split=by)
    assert other.settings_["split"] == by
    assert [numbers(*split) for split in made] == 2 * [numbers(*shop.split(size, by=by))]


def test_the_flags(tmp_path, monkeypatch, capsys):
    def run(line):
        main.run([*line.split(), "--data", "log.csv", "--json"])
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    lines = [f"u{n % 5},i{n % 7},2024-03-{n + 1:02}\n" for n in range(20)]
    (tmp_path / "log.csv").write_text("".join(["user,item,date\n", *lines]))
    assert run("fit --model popular --test 2024-03-13")["train_rows"] == 12
    assert run("fit --model popular --test 2 --validation 1 --split last")["train_rows"] == 10
    assert (
        run("fit --model blend --members popular --test 2024-03-13")["settings"]["split"] == "time"
    )
    assert len(run("compare --models popular --test 1 --split last")["models"][0]["splits"]) == 1
    assert len(run("tune --model ease --trials 1 --split last")["trials"]) == 1
    (tmp_path / "2024-03-13").write_text("user,item\nu1,i0\n")
    assert run("fit --model popular --test 2024-03-13")["train_rows"] == 20
    with pytest.raises(SystemExit):
        run("fit --model popular --split time")
    assert "--split needs --test" in capsys.readouterr().err
