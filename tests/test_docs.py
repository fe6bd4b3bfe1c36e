"""Every example in the README and the manual runs."""

import ipaddress
import os
import re
import shlex

import pandas as pd
import psutil
import pytest

import fastrec
from fastrec.commands import main
from fastrec.papers import protocol
from tests.support import ROOT

PAGES = ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))
# What an example needs from outside, and what stands in for it here.
STAND_INS = {
    r"ml-1m|ml-100k|/shared/ratings/|\S+\.zip": "ratings.csv",
    r"--scheduler \S+": "--workers 1",
    r"--device cuda": "--device cuda --hidden 4 --epochs 1",
    r"^fastrec (reproduce \S+)": r"fastrec \1 --runs 1 --data ratings.csv",
}


def examples(language, pages=PAGES):
    return [
        pytest.param(code, id=f"{page.name}-{number}")
        for page in pages
        for number, code in enumerate(
            re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text("utf-8"))
        )
        if language == "python" or re.search("(?m)^fastrec ", code)
    ]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("code", examples("python", [p for p in PAGES if p.name != "extending.md"]))
def test_python_example(code, tmp_path, monkeypatch):
    """tests/models/test_extending.py runs that page's, in a process of its own."""
    monkeypatch.chdir(tmp_path)
    exec(code, {"__name__": "example"})


def listening():
    sockets = psutil.Process().net_connections()
    return {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("code", [each for each in examples("python") if "Client(" in each[0][0]])
def test_a_cluster_example_listens_on_loopback_alone(code, tmp_path, monkeypatch):
    before, opened = listening(), set()

    def look(model, *_, client):
        assert set(client.run(os.getpid).values()) == {os.getpid()}  # so no socket is overlooked
        opened.update(listening() - before)
        return model

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fastrec.BiasedSVD, "fit", look)
    monkeypatch.setattr(fastrec.BiasedSVD, "save", lambda *_: None)
    exec(code, {"__name__": "example"})
    assert len(opened) >= 2  # the HTTP servers of the scheduler and of a worker
    assert [each for each in opened if not ipaddress.ip_address(each.ip).is_loopback] == []


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("code", examples("sh"))
def test_command_line_example(code, tmp_path, monkeypatch, request, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(protocol, "CANDIDATES", protocol.CANDIDATES[:1])  # for `reproduce`
    if "cuda" in code:
        request.getfixturevalue("gpu")
    frame = fastrec.synthetic_ratings(50, 30, 700).to_frame()
    frame.to_csv("ratings.csv", index=False)
    frame[["user", "item"]].to_csv("pairs.csv", index=False)
    days = [f"2011-11-{1 + row % 10:02}" for row in range(len(frame))]
    orders = {"user": frame["user"] + 12340, "item": frame["item"], "quantity": 2, "date": days}
    pd.DataFrame(orders).to_csv("orders.csv", index=False)
    for line in re.findall("(?m)^fastrec .*", code):
        for pattern, stand_in in STAND_INS.items():
            line = re.sub(pattern, stand_in, line)
        main.run(shlex.split(line, comments=True)[1:])
        assert capsys.readouterr().out


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8").lower())
                assert anchor in (
                    re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings
                )
