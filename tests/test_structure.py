"""Imports run one way."""

import ast

from tests.support import ROOT

# Each part may import only from those before it.
LAYERS = (
    "errors lazy settings cgroups memory kernels devices data objective fitted storage cluster scoring "
    "metrics evaluation training weights models comparison journal tuning papers commands __main__"
)


def test_no_import_runs_backwards():
    order, backwards = LAYERS.split(), []
    files = [*(ROOT / "fastrec").rglob("*.py"), *(ROOT / "kernels").rglob("*.py")]
    for file in set(files) - {ROOT / "fastrec" / "__init__.py"}:
        own = file.relative_to(ROOT).with_suffix("").parts
        own = own[own[0] == "fastrec"]
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("fastrec."):
                other = node.module.split(".")[1]
                backwards += [(file.name, other)] * (order.index(other) > order.index(own))
    assert backwards == []
