"""Lists that may repeat what a user has had."""

import json

import numpy as np
import pytest

import fastrec
from fastrec.commands import main

DATA = fastrec.synthetic_ratings(30, 20, 200)


@pytest.mark.parametrize("name", ["popular", "ease", "item-knn", "mf"])
def test_lists_with_seen_items_have_the_best_scores_of_all(name):
    model = fastrec.create(name, objective="ranking", epochs=2).fit(DATA)
    users, items = model.user_ids_, model.item_ids_
    wanted = np.array([np.sort(model.predict(user, items))[::-1] for user in users])
    for asked, rows in ((None, slice(None)), (int(users[3]), 3)):
        scores = model.recommend_array(asked, 20, include_seen=True)[1]
        np.testing.assert_allclose(scores, wanted[rows], atol=1e-5)
    assert len(model.recommend(n=20)) == len(users) * len(items) - len(DATA)
    assert len(model.recommend_for(items[:3], 20)) == len(items) - 3
    listed = model.recommend_for(items[:3], 20, include_seen=True, exclude=items[:1])
    assert sorted(listed["item"]) == sorted(items[1:])


def test_the_setting_is_saved_as_it_stands_and_a_call_overrides_it(tmp_path):
    model = fastrec.Popular().fit((["ann", "bo", "bo"], ["tea", "tea", "jam"]))
    model.set_params(include_seen=True).save(tmp_path / "model")
    model = fastrec.load(tmp_path / "model")
    assert list(model.recommend("ann")["item"]) == ["tea", "jam"]
    assert list(model.recommend("ann", include_seen=False)["item"]) == ["jam"]
    with pytest.raises(fastrec.SettingError, match="include_seen must be true or false"):
        model.recommend("ann", include_seen="no")


@pytest.mark.parametrize("settings", [{}, {"members": ["popular", "popular"]}], ids=str)
def test_validation_follows_the_setting(settings):
    model = fastrec.create("blend" if settings else "popular", include_seen=True, **settings)
    model.fit((["ann", "bo", "bo"], ["tea", "tea", "jam"]), validation=(["ann"], ["tea"]))
    assert model.validation_history_ == [0]


def test_the_flag(tmp_path, monkeypatch, capsys):
    def run(line):
        main.run(line.split())
        return capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.csv").write_text("user,item\nann,tea\nbo,tea\nbo,jam\n")
    assert "--include-seen" not in run("fit --model popular --data log.csv --out plain").err
    run("fit --model popular --data log.csv --out repeating --include-seen")
    for options in ("repeating", "plain --include-seen"):
        assert "tea" in run(f"recommend {options} --user ann").out
        assert json.loads(run(f"evaluate {options} log.csv --json").out)["recall"] == 1
    assert "tea" not in run("recommend repeating --no-include-seen --user ann").out


@pytest.mark.parametrize("flag", ["", "--include-seen", "--no-include-seen"])
def test_fit_names_the_flag_for_a_log_with_many_repeats(tmp_path, capsys, flag):
    (log := tmp_path / "log.csv").write_text("user,item\nann,tea\nbo,tea\nbo,jam\nbo,tea\n")
    main.run(["fit", "--model", "popular", "--data", str(log), *flag.split()])
    notes = capsys.readouterr().err
    assert ("25% of the events repeat" in notes) == ("--include-seen" in notes) == (not flag)
