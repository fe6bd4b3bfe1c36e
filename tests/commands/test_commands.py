import csv
import io
import json
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest

import fastrec
from fastrec.commands import main
from fastrec.models.registry import MODELS
from fastrec.serving import top_n as ranking
from tests.support import python, tasteful, triples


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, split):
    """Runs a command line in a folder with train.csv, test.csv and a saved `model`."""
    monkeypatch.chdir(tmp_path)
    for name, ratings in zip(("train.csv", "test.csv"), split, strict=True):
        ratings.to_frame().to_csv(name, index=False)
    fastrec.IAutoRec(hidden=8, epochs=2).fit(split[0]).save("model")

    def run(line, status=0):
        try:
            main.run(line.split())
            code = 0
        except SystemExit as stop:
            code = stop.code
        output = capsys.readouterr()
        assert code == status, output.err
        return output

    return run


def test_a_feature_file_is_read_like_the_ratings_and_gives_any_model_titles(run, tmp_path):
    (tmp_path / "log").write_text("user~item~rating\na~x~5\nb~y~3\n")
    (tmp_path / "items").write_text("code~title\nx~Up\ny~Heat\n")
    line = "fit --model baseline --data log --item-features items --separator ~ --header --out m"
    assert "only the titles" in run(line).err
    assert "Heat" in run("recommend m --user a").out
    (tmp_path / "items").write_text("code~kind\nx~book\ny~book\n")
    assert "takes no features" in run(line, 1).err


@pytest.mark.parametrize("name", MODELS)
def test_fit_evaluate_and_predict_agree_with_python(run, split, name):
    model = fastrec.create(name, seed=3, epochs=3).fit(split[0])
    measures = fastrec.evaluate(model, split[1])
    fitted = run(
        f"fit --model {name} --data train.csv --test test.csv --seed 3 --epochs 3 --out m --json"
    )
    assert json.loads(fitted.out).items() >= measures.items()
    assert json.loads(run("evaluate m test.csv --json").out) == measures

    header, *lines = run("predict m test.csv").out.splitlines()
    users, items, _ = triples(split[1])
    assert header == "user,item,prediction"
    wanted = np.column_stack([users, items, model.predict(users, items)])
    np.testing.assert_allclose(np.loadtxt(lines, delimiter=","), wanted, rtol=1e-6)


def test_fit_without_data_runs_the_demo_and_says_so(run):
    output = run("fit --model i-autorec --json")
    assert "synthetic demo set" in output.err
    assert json.loads(output.out)["rows"] == 20_000


def test_fit_trains_on_every_row_unless_told(run, split):
    line = "fit --model u-autorec --data train.csv --hidden 6,4 --residual false --json"
    whole = json.loads(run(line).out)
    assert (whole["train_rows"], "rmse" in whole) == (len(split[0]), False)

    train, test = split[0].split(0.2, 5)
    model = fastrec.UAutoRec(hidden=(6, 4), residual=False, seed=5).fit(train, validation=0.1)
    result = json.loads(run(f"{line} --test 0.2 --seed 5 --validation 0.1").out)
    assert result["rmse"] == fastrec.evaluate(model, test)["rmse"]
    assert result["best_epoch"] == model.best_epoch_


def test_predict_keeps_every_row_and_keeps_ids_as_text(run, tmp_path, monkeypatch):
    plain, formulas = (
        ["007", "007", "-5", "@bob", "a,b", 'x"y', "Zoë"],
        ["=1+1", "+A1*2", "@SUM(A1)"],
    )
    pairs = io.StringIO()
    csv.writer(pairs).writerows([("user", "item"), *((user, 1) for user in plain + formulas)])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(pairs.getvalue().encode())))
    assert "note: 10 of 10 pairs" in run("predict model - --out out.csv").err
    written = csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text(encoding="utf-8")))
    assert [row["user"] for row in written] == plain + [f"'{text}" for text in formulas]


def test_escapes_in_ids_do_not_reach_a_terminal(run, tmp_path, monkeypatch):
    (tmp_path / "pairs").write_text("user,item\n\x1b[2J,1\n")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "\\x1b[2J,1," in run("predict model pairs").out


def test_compare_prints_the_same_figures_in_every_form(run, split, tmp_path):
    models = [fastrec.Baseline(seed=2), fastrec.MF(factors=3, seed=2)]
    wanted = fastrec.compare(models, split[0], folds=3, by="user", seed=2)
    line = (
        "compare --models baseline,mf --data train.csv --folds 3 --split user --factors 3 --seed 2"
    )
    rows = json.loads(run(f"{line} --json --out table.csv").out)["models"]
    assert {row["model"]: row["ndcg"] for row in rows} == wanted["ndcg"].to_dict()
    assert len(rows[0]["splits"]) == 3
    for text in (run(f"{line} --csv").out, (tmp_path / "table.csv").read_text()):
        spreads = [float(row["map_std"]) for row in csv.DictReader(io.StringIO(text))]
        assert spreads == pytest.approx(wanted["map_std"].tolist())
    assert f"{wanted['rmse']['mf']:.4f} +/- {wanted['rmse_std']['mf']:.4f}" in run(line).out


def test_features_at_fit_and_at_predict(run, split, tmp_path):
    _, users, items = tasteful(300, 200, 100)
    users.to_csv("users.csv", index_label="user")
    items.to_csv("items.csv", index_label="item")
    later = items.loc[[0]].set_axis(["new"])
    later.to_csv("later.csv", index_label="item")
    (tmp_path / "pairs.csv").write_text("1,new\n")
    files = "--user-features users.csv --item-features items.csv"
    run(f"fit --model semi-ae-mf --data train.csv --core 30 {files} --out m")
    output = run("predict m pairs.csv --item-features later.csv --unknown error").out
    model = fastrec.SemiAEMF().fit(split[0].core(30), user_features=users, item_features=items)
    wanted = model.predict(1, "new", item_features=later)[0]
    assert float(output.split(",")[-1]) == pytest.approx(wanted, 1e-4)
    assert json.loads(run("info m --json").out)["features"] == {"user": 6, "item": 6}


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_recommend_streams_the_same_lists_in_every_form(run, split, form, monkeypatch):
    monkeypatch.setattr(ranking, "BLOCK_CELLS", 2000)
    model = fastrec.BiasedSVD().fit(
        split[0].with_titles({item: f"Film, {item}" for item in range(201)})
    )
    model.save("titled")
    run(f"recommend titled --all -n 3 --exclude 1,2 --popularity 0.5 --out lists.{form}")
    read = {
        "csv": pd.read_csv,
        "jsonl": partial(pd.read_json, lines=True),
        "parquet": pd.read_parquet,
    }
    got, wanted = read[form](f"lists.{form}"), model.recommend(n=3, exclude=[1, 2], popularity=0.5)
    assert got.pop("title").tolist() == [f"Film, {item}" for item in wanted["item"]]
    pd.testing.assert_frame_equal(got, wanted, check_dtype=False)


def test_new_users_neighbours_and_updates(run, tmp_path):
    def items(line):
        return pd.read_csv(io.StringIO(run(line).out))["item"].tolist()

    model = fastrec.load("model")
    wanted = model.recommend_for({1: 5, 2: 1.5, 3: 5}, 30)["item"].tolist()
    assert items("recommend model --items 1,2=1.5,3 -n 30") == wanted
    assert items("similar model --item 4") == model.similar_items(4)["item"].tolist()
    (tmp_path / "new.csv").write_text("zoe,1,5\nzoe,2,1\n")
    run("update model new.csv --out model")
    model.update((["zoe", "zoe"], [1, 2], [5, 1]))
    assert (
        items("recommend model --user zoe --user 1") == model.recommend(["zoe", 1])["item"].tolist()
    )


def test_filters_from_files_explanations_and_all_neighbours(run, tmp_path):
    model = fastrec.load("model")
    (tmp_path / "own.csv").write_text("user,item\n1,5\n1,6\n1,7\n2,6\n")
    (tmp_path / "gone.txt").write_text("7\n")
    line = "recommend model --all --candidates own.csv --exclude gone.txt --include-seen --explain"
    table = pd.read_csv(io.StringIO(run(line).out))
    assert sorted(zip(table["user"], table["item"], strict=True)) == [(1, 5), (1, 6), (2, 6)]
    why = pd.read_csv(io.StringIO(run(f"explain model --user 1 --item {table['item'][0]}").out))
    assert why["item"][0] == table["because"][0] == model.explain(1, table["item"][0])["item"][0]
    table = pd.read_csv(io.StringIO(run("similar model --all -n 2 --exclude gone.txt").out))
    assert table["item"].tolist() == model.similar_items(n=2, exclude=[7])["item"].tolist()
    assert "cannot read stock.csv" in run("recommend model --all --exclude stock.csv", 1).err
    assert "also an input" in run("recommend model --all --exclude gone.txt --out gone.txt", 2).err


def test_vectors_are_written_with_their_ids(run):
    model = fastrec.load("model").update((["zoe"], [3], [5]))
    model.save("model")
    run("vectors model --out v.npz"), run("vectors model --out v.parquet")
    table, (users, items) = pd.read_parquet("v.parquet"), model.vectors()
    np.testing.assert_array_equal(np.stack(table["vector"]), np.vstack([users, items]))
    assert table.query("side == 'user'")["id"].tolist() == [*map(str, model.user_ids_)]
    with np.load("v.npz") as stored:
        np.testing.assert_array_equal(stored["items"], items)
        assert (stored["user_ids"][-1], stored["item_ids"].tolist()) == (
            "zoe",
            model.item_ids_.tolist(),
        )


def test_a_nightly_fit_new_items_and_forgetting(run, tmp_path):
    pd.DataFrame({"item": range(1, 201), "kind": ["a", "b"] * 100}).to_csv("items.csv", index=False)
    (tmp_path / "new.csv").write_text("item,kind\nlate,b\n")
    fit = "fit --model dcf --data train.csv --item-features items.csv --out m --json"
    cold, warm = (json.loads(run(fit + more).out)["settings"] for more in ("", " --warm-start m"))
    assert warm["epochs"] < cold["epochs"] / 3
    run("update m --item-features new.csv --out m")
    assert "late" in run("recommend m --user 1 --candidates late").out
    run("forget m --user 1 --user 2 --no-history --out shared")
    assert (
        json.loads(run("info shared --json").out).items()
        >= {"users": 298, "history": False}.items()
    )


def test_compare_on_a_click_log_takes_the_models_that_rank(run):
    rows = json.loads(
        run("compare --data train.csv --rating-column none --folds 2 --epochs 1 --json").out
    )
    names = {row["model"] for row in rows["models"]}
    assert names == {
        "ease",
        "item-knn",
        "graph-filter",
        "next-item",
        "together",
        "mf",
        "i-autorec",
        "u-autorec",
        "semi-ae",
        "semi-ae-mf",
        "popularity",
    }


def test_info_and_models(run, split):
    described = json.loads(run("info model --json").out)
    assert (described["model"], described["ratings"]) == ("i-autorec", len(split[0]))
    assert fastrec.__version__ in run("info").out
    assert list(json.loads(run("models --json").out)) == list(MODELS)
    assert "--hidden" in run("models i-autorec").out


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("fit", 2, "--model"),
        ("fitt", 2, "No such command"),
        ("fit --model nope", 1, "i-autorec, u-autorec"),
        ("fit --model i-autorec --hidden many", 2, "500,250,500"),
        ("fit --model i-autorec --hidden 0", 1, "hidden must be"),
        ("fit --model i-autorec --device tpu", 1, "device must be cpu or cuda"),
        ("fit --model i-autorec --test 10", 1, "--test must be a fraction"),
        ("fit --model i-autorec --data absent.csv", 1, "no file 'absent.csv'"),
        ("fit --model i-autorec --data train.csv --out ./train.csv", 2, "also an input"),
        ("fit --model i-autorec --out absent/model", 2, "folder that does not exist"),
        ("fit --model i-autorec --out .", 2, "is a folder"),
        ("fit --model baseline --factors 3", 1, "no setting 'factors'"),
        ("compare --models mf,pmf --hidden 3", 2, "--hidden"),
        ("fit --model mf --user-features users.csv", 1, "takes no features"),
        ("recommend model", 2, "one of --user, --items and --all"),
        ("recommend model --items 1=five", 1, "finite number"),
        ("predict train.csv test.csv", 1, "not a fastrec model"),
        ("predict model test.csv --out model", 2, "also an input"),
        ("evaluate absent test.csv", 1, "No such file"),
        ("evaluate model test.csv --threads 0", 1, "threads must be"),
    ],
)
def test_a_mistake_gives_one_line_and_a_failing_status(run, line, status, cause):
    output = run(line, status)
    assert not output.out
    [message] = output.err.splitlines()
    assert cause in message


@pytest.mark.parametrize("arguments", [["cli.py"], ["cli.py", "fit"], ["-m", "fastrec"]])
def test_help_imports_nothing_heavy(arguments):
    result = python("-X", "importtime", *arguments, "--help")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "Usage" in result.stdout
    assert "click" in imported
    assert not imported & {"numba", "pandas._libs", "scipy", "rich", "pooch"}


def test_tune_prints_a_fit_command_that_gives_its_error(run):
    output = run(
        "tune --model mf --data train.csv --validation test.csv --trials 6 --header --json"
    )
    result = json.loads(output.out)
    assert result["settings"]
    line = result["command"].removeprefix("fastrec ")
    fitted = json.loads(run(f"{line} --test test.csv --json").out)
    assert fitted["rmse"] == pytest.approx(result["validation_error"])


def test_auto_says_what_it_chose_and_predicts_with_an_uncertainty(run):
    output = run("fit --model auto --data train.csv --time-budget 0.4 --out m").out
    assert "bayes-mf epochs=" in output
    assert "best alone" in output
    assert "the budget has" in output
    table = pd.read_csv(io.StringIO(run("predict m test.csv --std").out))
    wanted = fastrec.load("m").predict(table["user"], table["item"], return_std=True)
    np.testing.assert_allclose(table[["prediction", "std"]].T, wanted, rtol=1e-6)


def test_ratings_and_features_may_be_sheets_of_one_workbook(run):
    data, users, _ = tasteful(30, 20, 300)
    with pd.ExcelWriter("all.xlsx") as book:
        data.to_frame().to_excel(book, sheet_name="Ratings", index=False)
        users.to_excel(book, sheet_name="People", index_label="user")
    line = "fit --model semi-ae --data all.xlsx --sheet ratings --user-features all.xlsx --out m"
    assert "--user-sheet" in run(line, 1).err
    run(f"{line} --user-sheet people")
    wanted = fastrec.SemiAE().fit(data, user_features=users).predict(1, [1, 2])
    np.testing.assert_allclose(fastrec.load("m").predict(1, [1, 2]), wanted, atol=1e-5)


def test_commands_show_how_they_read_a_table(run, tmp_path):
    lines = (f"{row % 5},{row % 7},{row % 3 + 1},9,{'ab'[row % 2]}\n" for row in range(30))
    (tmp_path / "log.csv").write_text("user,song,plays,price,step\n" + "".join(lines))
    shown = [line.split() for line in run("fit --model popular --data log.csv").err.splitlines()]
    assert shown[:5] == [
        ["read", "30", "events", "by", "5", "users", "of", "7", "items"],
        ["role", "user", "item", "weight"],
        ["column", "user", "song", "plays"],
        ["example", "0", "0", "1"],
        ["ignored", "price,", "step"],
    ]
    for line in ("fit --model baseline --out m --data", "evaluate m", "update m --out m"):
        assert "30 ratings" in run(f"{line} log.csv").err
    flags = "--event-column step --event-weights a=1,b=2 --weight-column none"
    assert "plays, price" in run(f"fit --model popular --data log.csv {flags}").err
    assert "example" in run("predict model test.csv").err
