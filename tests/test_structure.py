"""The shape of the code: imports run one way, classes are shallow, and folders are small."""

import ast
import collections

import fastrec
from tests.support import ROOT

# Each part may import only from those before it.
LAYERS = (
    "errors lazy settings cgroups kernels devices parallel metrics data io datasets storage "
    "serving training cluster models evaluation papers commands __main__"
)
FILES = {*(ROOT / "fastrec").rglob("*.py"), *(ROOT / "kernels").rglob("*.py")}


def nodes(kind):
    """Each with the part of the package that it is in."""
    for file in FILES - {ROOT / "fastrec" / "__init__.py"}:
        own = file.relative_to(ROOT).with_suffix("").parts
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, kind):
                yield own[own[0] == "fastrec"], file.name, node


def test_no_import_runs_backwards():
    order = LAYERS.split()
    backwards = [
        (name, node.module)
        for own, name, node in nodes(ast.ImportFrom)
        if node.module.startswith("fastrec.")
        and order.index(node.module.split(".")[1]) > order.index(own)
    ]
    # `Ratings.with_features` takes a path or a DataFrame, so it imports their reader when called.
    assert backwards == [("ratings.py", "fastrec.io.features")]


def test_only_the_cluster_folder_knows_its_types():
    named = [
        (own, node.id)
        for own, _, node in nodes(ast.Name)
        if node.id.startswith(("Cluster", "Sharded"))
    ]
    assert {name for own, name in named if own != "cluster"} <= {"ClusterError", "ClusterSource"}


def test_no_model_is_more_than_four_classes_deep():
    classes = [getattr(fastrec, name) for name in fastrec.__all__]
    models = [
        each for each in classes if isinstance(each, type) and issubclass(each, fastrec.Model)
    ]
    assert max(sum("fastrec" in base.__module__ for base in each.__mro__) for each in models) == 4


def test_no_folder_has_more_than_fifteen_modules():
    sizes = collections.Counter(file.parent for file in FILES if file.name != "__init__.py")
    assert {folder: size for folder, size in sizes.items() if size > 15} == {}
