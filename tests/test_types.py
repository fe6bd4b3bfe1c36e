"""What a user's type checker, editor and `help()` see."""

import doctest
import inspect
import re

import numpy as np
import pytest

import fastrec
from fastrec.models.registry import MODELS
from tests.support import ROOT, python
from tests.test_docs import examples

# A line that ends in "# wrong" must be an error, and no other line may be.
PROBE = """
from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import fastrec
from fastrec.kernels.cpu.device import Cpu
from fastrec.kernels.layout import Pattern

model = fastrec.BiasedSVD(factors=5, epochs=None).fit(([1], [2], [3.5]))
fastrec.IAutoRec(hidden=None), fastrec.IAutoRec(hidden=(5, 3)), fastrec.Blend(members=["mf", model])
assert_type(model.user_factors_, NDArray[np.floating])
assert_type(model.predict(1, model.item_ids_), NDArray[np.floating])
predictions, deviations = fastrec.BayesMF().predict([1], ["a"], return_std=True)
fastrec.BiasedSVD(factors="many")  # wrong
fastrec.BiasedSVD(hidden=3)  # wrong
model.codes_  # wrong
model.predict(1.5, 2)  # wrong
model.predict(1, 2, unknown="skip")  # wrong
floats, small = np.zeros((1, 16), np.float32), np.zeros((1, 16), np.int8)
pattern = Pattern(np.zeros(2, np.int64), np.zeros(0, np.int32))
Cpu(1).spmm(pattern, np.zeros(0, np.float32), floats, floats)
Cpu(1).spmm(pattern, np.zeros(0, np.float32), small, floats)  # wrong
"""


def test_the_manuals_examples_pass_a_type_checker_and_mistakes_do_not(tmp_path):
    for example in examples("python"):
        name = re.sub(r"\W", "_", example.id)
        (tmp_path / f"{name}.py").write_text(example.values[0], encoding="utf-8")
    (tmp_path / "probe.py").write_text(PROBE)
    found = python("-m", "mypy", *tmp_path.glob("*.py"), check=False).stdout
    errors = {(file, int(line)) for file, line in re.findall(r"(\w+)\.py:(\d+): error", found)}
    wanted = {("probe", at) for at, line in enumerate(PROBE.split("\n"), 1) if "# wrong" in line}
    assert errors == wanted, found


def documented():
    """Each public class and function, and each method that the manual names."""
    manual = "".join(
        page.read_text("utf-8") for page in [*ROOT.glob("docs/*.md"), ROOT / "README.md"]
    )
    for name in fastrec.__all__:
        yield (value := getattr(fastrec, name))
        for key, method in vars(value).items() if isinstance(value, type) else ():
            if key[0] != "_" and inspect.isfunction(method) and re.search(rf"\b{key}[(`]", manual):
                yield method


PUBLIC = pytest.mark.parametrize(
    "value",
    [each for each in dict.fromkeys(documented()) if getattr(each, "__qualname__", "")],
    ids=lambda each: each.__qualname__,
)


@PUBLIC
def test_a_public_docstring_names_each_parameter(value):
    if inspect.isfunction(value):
        names = inspect.signature(value).parameters.keys() - {"self"}
    else:
        own = vars(value).get("__annotations__", {}).keys()
        names = own & value().get_params() if value in MODELS.values() else set()
    text = inspect.getdoc(value)
    assert text
    assert [name for name in names if not re.search(rf"\b{name}\b", text)] == []


def test_the_docstrings_examples_are_true(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner, parser = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS), doctest.DocTestParser()
    for value in dict.fromkeys(documented()):
        text = inspect.cleandoc(value.__doc__ or "")
        runner.run(parser.get_doctest(text, {"fastrec": fastrec, "np": np}, repr(value), None, 0))
    assert (runner.failures, runner.tries > 10) == (0, True)
