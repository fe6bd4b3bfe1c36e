"""Each measure, and what it rests on, against a calculation by hand or in plain Python."""

import json
from collections import Counter
from math import log2

import numpy as np
import pandas as pd
import pytest

import fastrec
from fastrec.commands import main
from fastrec.training import validation


def log(users, items, weights=None):
    """Events with their repeats. Each user and each item is one letter."""
    columns = list(users), list(items), *([weights] if weights else [])
    return fastrec.as_ratings(columns, kind="events")


def table(**lists):
    rows = [(user, at, item) for user in lists for at, item in enumerate(lists[user], 1)]
    return pd.DataFrame(rows, columns=["user", "rank", "item"])


def of(result, names):
    return [result[name] for name in names.split()]


BASIS = "users relevant_rows threshold left_out_seen left_out_users"
# By popularity the order is w, x, y, z. Unseen: a has x, y, z; b has y, z; c has z.
TRAIN = "abcdbcdcdd", "wwwwxxxyyz"
# a: y twice, w again, and q, which is new. b: z returned, y. c: x again. n has no training rows.
TEST = "aaaabbbcn", "yywqzzyxw", [1, 1, 900, 2, 3, -3, 1, 5, 1]


def test_every_measure_of_a_table_by_hand():
    lists, test = table(a="pqr", b="qpr", c="pq"), log("aaabcd", "qrsqrp")
    result = fastrec.evaluate(lists.iloc[::-1], test, k=[3, 1])
    # a hits at 2 and 3 of three relevant, b at 1 of one, c never. d has no list.
    assert result == pytest.approx(
        {
            "precision@1": 1 / 3,
            "precision@3": (2 / 3 + 1 / 3) / 3,
            "recall@1": 1 / 3,
            "recall@3": (2 / 3 + 1) / 3,
            "ndcg@1": 1 / 3,
            "ndcg@3": ((1 / log2(3) + 1 / 2) / (1 + 1 / log2(3) + 1 / 2) + 1) / 3,
            "map@1": 1 / 3,
            "map@3": ((1 / 2 + 2 / 3) / 3 + 1) / 3,
            "hit_rate@1": 1 / 3,
            "hit_rate@3": 2 / 3,
            "mrr@1": 1 / 3,
            "mrr@3": (1 / 2 + 1) / 3,
            "users": 3,
            "relevant_rows": 5,
            "threshold": 0,
            "left_out_users": 1,
            "rows": 6,
        }
    )
    assert fastrec.evaluate(lists.assign(rank=lists["rank"] - 1), test, k=(1, 3)) == result
    assert fastrec.evaluate(lists.query("rank > 1"), test, k=[3])["mrr"] == pytest.approx(1 / 6)


def test_events_leave_out_returns_seen_pairs_and_new_users(monkeypatch):
    monkeypatch.setattr(validation, "_PAIRS_PER_BLOCK", 2)
    model, test = fastrec.create("popular").fit(log(*TRAIN)), log(*TEST)
    result = fastrec.evaluate(model, test, k=2)
    assert of(result, BASIS) == [2, 3, 0, 2, 1]
    assert of(result, "rows unseen_users unseen_items") == [9, 1, 1]
    assert of(result, "recall mrr popularity_mrr") == [(1 / 2 + 1) / 2] * 3

    repeats = fastrec.evaluate(model, test, k=2, include_seen=True)
    assert of(repeats, BASIS) == [3, 5, 0, 0, 1]
    assert of(repeats, "mrr popularity_mrr") == [(1 + 0 + 1 / 2) / 3] * 2
    assert fastrec.evaluate(model.set_params(include_seen=True), test, k=2) == repeats
    assert fastrec.evaluate(model, test, k=2, include_seen=False) == result
    assert of(fastrec.evaluate(model, test, relevant=2), BASIS) == [2, 4, 2, 0, 0]


@pytest.mark.parametrize("include_seen", [False, True])
def test_a_fit_and_its_lists_score_as_in_plain_python(include_seen):
    rng = np.random.default_rng(0)
    train, test = (
        [[chr(65 + code) for code in rng.integers(0, most, rows)] for most in (users, users + 10)]
        for rows, users in ((300, 30), (150, 34))
    )
    weights = rng.choice([-2, 1, 1, 2, 500], 150).tolist()
    training, held_out = log(*train).pairs(), log(*test, weights)
    model = fastrec.EASE(include_seen=include_seen).fit(training, validation=held_out)
    totals, seen = Counter(), set() if include_seen else set(zip(*train, strict=True))
    for *pair, weight in zip(*test, weights, strict=True):
        totals[tuple(pair)] += weight
    gains = []
    for user in set(train[0]):
        if wanted := {i for u, i in totals.keys() - seen if u == user and totals[u, i] > 0}:
            listed = model.recommend(user)["item"]
            dcg = sum(1 / log2(at) for at, item in enumerate(listed, 2) if item in wanted)
            gains.append(dcg / sum(1 / log2(at + 2) for at in range(min(10, len(wanted)))))
    result = fastrec.evaluate(model, held_out)
    assert of(result, "ndcg users") == pytest.approx([np.mean(gains), len(gains)])
    assert model.validation_history_ == pytest.approx([1 - np.mean(gains)])
    options = {"train": training, "include_seen": include_seen}
    assert fastrec.evaluate(model.recommend(), held_out, **options) == result


def test_with_training_rows_a_missing_list_is_empty_and_a_new_item_can_hit():
    result = fastrec.evaluate(table(a="q"), log(*TEST), train=log(*TRAIN))
    assert of(result, f"mrr coverage popularity_mrr {BASIS}") == [0.5, 1 / 5, 0.75, 2, 3, 0, 2, 1]


def test_ratings_keep_their_threshold_and_their_new_users():
    model = fastrec.Baseline().fit((list("aabb"), list("xyxz"), [5, 1, 4, 2]))
    result = fastrec.evaluate(model, (list("aabn"), list("zxyx"), [4, 5, 3, 5]))
    assert of(result, BASIS) == [2, 2, 4, 1, 0]
    nothing = fastrec.evaluate(model, (["a"], ["z"], [3]))
    assert ("ndcg" in nothing, nothing["users"]) == (False, 0)
    # Events are relevant whatever the scale, and have errors only if they have weights.
    clicks, weighted = (fastrec.evaluate(model, log("aa", "zz", each)) for each in (None, [1, 1]))
    assert ("rmse" in clicks, clicks["relevant_rows"], weighted["relevant_rows"]) == (False, 1, 1)
    assert weighted["mae"] == pytest.approx(abs(model.predict("a", "z")[0] - 2))


def test_the_rows_that_test_a_model_of_events_are_events():
    model, small_counts = fastrec.create("popular"), (list("aabn"), list("yzyx"), [1, 5, 2, 3])
    model.fit(log(*TRAIN), validation=small_counts)
    for test in (small_counts, fastrec.as_ratings(small_counts, kind="ratings")):
        result = fastrec.evaluate(model, test)
        assert of(result, BASIS) == [2, 3, 0, 0, 1]
        assert model.validation_history_ == pytest.approx([1 - result["ndcg"]])


def test_a_new_user_with_features_counts():
    features = pd.DataFrame({"user": list("abn"), "group": list("ghg")})
    ratings = list("aabb"), list("xyxz"), [5, 1, 4, 2]
    model = fastrec.create("semi-ae", epochs=1).fit(ratings, user_features=features)
    assert of(fastrec.evaluate(model, log("anm", "zxx")), BASIS) == [2, 2, 0, 0, 1]


@pytest.mark.parametrize(
    ("lists", "options", "message"),
    [
        (table(a="xx"), {}, "row 1 .* this item twice"),
        (table(a="xy").assign(rank=1), {}, "this rank twice"),
        (table(a="xy").assign(rank=[0.9, 0.5]), {}, "whole number"),
        (table(a="xy").assign(rank=[1, None]), {}, "whole number"),
        (table(a="xy").assign(rank=["i", "ii"]), {}, "whole numbers"),
        (table(a="x").drop(columns="rank"), {}, "leaves the rank open"),
        (table(), {}, "no lists"),
        (table(other="x"), {}, "spell their ids alike"),
        (table(other="x"), {"train": log(*TRAIN)}, "spell their ids alike"),
        ("mf", {}, "a fitted model, or a DataFrame"),
        (table(a="x"), {"include_seen": False}, "--train"),
        (table(a="x"), {"relevant": 1000}, "reaches 1000"),
        (table(a="x"), {"k": 0}, "k above 0"),
        (table(a="x"), {"k": [0, 5]}, "k must be"),
        (table(a="x"), {"k": []}, "k must be"),
    ],
)
def test_mistakes_are_refused(lists, options, message):
    with pytest.raises(fastrec.FastrecError, match=message):
        fastrec.evaluate(lists, log(*TEST), **options)


def test_a_test_of_only_seen_pairs_names_the_flag():
    with pytest.raises(fastrec.DataError, match=r"10 pairs seen in training \(--include-seen"):
        fastrec.evaluate(fastrec.create("popular").fit(log(*TRAIN)), log(*TRAIN))


def test_compare_and_tune_take_the_threshold(split):
    options = {"k": [3, 5], "relevant": 3}
    summary = fastrec.compare(["ease"], split[0], folds=1, test=0.2, **options)
    train, test = split[0].split(0.2)
    wanted = fastrec.evaluate(fastrec.EASE().fit(train), test, **options)
    assert of(summary.loc["ease"], f"mrr@3 {BASIS}") == of(wanted, f"mrr@3 {BASIS}")
    assert summary.loc["popularity", "ndcg@5"] == wanted["popularity_ndcg@5"]

    tuned = fastrec.tune("ease", train, validation=test, trials=1, relevant=3)
    wanted = fastrec.evaluate(tuned.model.fit(train), test, relevant=3)
    assert tuned.best.validation_error == pytest.approx(1 - wanted["ndcg"])
    assert of(tuned.basis, BASIS) == of(wanted, BASIS)
    with pytest.raises(fastrec.SettingError, match="needs --objective ranking"):
        fastrec.tune("mf", train, relevant=3)


def test_the_commands(split, tmp_path, monkeypatch, capsys):
    def run(line):
        main.run(line.split())
        return capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    for name, ratings in zip(("train.csv", "test.csv"), split, strict=True):
        ratings.to_frame().to_csv(name, index=False)
    wanted = fastrec.evaluate(fastrec.EASE().fit(split[0]), split[1], k=[5, 10], relevant=3)
    data, measures = "--model ease --data train.csv --relevant 3", "--relevant 3 --json -k 5 -k 10"
    fitted = run(f"fit {data} --test test.csv --k 5,10 --out m --json").out
    assert json.loads(fitted).items() >= wanted.items()
    run("recommend m --all --out lists.csv")
    for source in ("m", "--lists lists.csv --train train.csv"):
        assert json.loads(run(f"evaluate {source} test.csv {measures}").out) == wanted
    compared = run(f"compare {data} --folds 2 --k 5,10")
    assert "hit_rate@5" in compared.out
    for notes in (compared.err, run(f"tune {data} --trials 1").err):
        assert "relevant rows (threshold 3); left out: 0 seen pairs" in notes
    for line in (
        "test.csv",
        "m test.csv --k 5,x",
        "m test.csv --k 0,5",
        "m test.csv --relevant nan",
    ):
        with pytest.raises(SystemExit, match="2"):
            run(f"evaluate {line}")
