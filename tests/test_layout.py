"""Imports point down the layers and make no cycle, and a public name has one meaning."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = ["data", "space", "ensemble", "training", "searchers", "plots", "job", "study", "bench"]
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
    for path in ROOT.glob("nes_nb/**/[!_]*.py")
}


def imports(module):
    """Each module of the package that is imported anywhere in this one, with the name taken."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from ((one.name, "") for one in node.names if one.name.startswith("nes_nb."))
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            for one in node.names if source.startswith("nes_nb") else ():
                whole = f"{source}.{one.name}"
                yield (whole, "") if whole in TREES else (source, one.name)


def layer(module):
    folder = module.split(".")[1]
    return LAYERS.index(folder) if module.count(".") > 1 else -1


def test_imports_point_down_and_make_no_cycle():
    graph = {module: {source for source, _ in imports(module)} for module in TREES}
    assert len(graph) > 100 and set().union(*graph.values()) <= graph.keys()  # none by an old name
    assert [(a, b) for a in graph for b in graph[a] if layer(b) > layer(a)] == []
    TopologicalSorter(graph).prepare()  # raises if there is a cycle


def test_no_module_imports_anothers_private_name():
    assert [(m, name) for m in TREES for _, name in imports(m) if name.startswith("_")] == []


def test_no_two_functions_or_classes_share_a_public_name():
    homes = defaultdict(list)
    for module, tree in TREES.items():
        for node in tree.body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(module)
    assert {name: found for name, found in homes.items() if len(found) > 1} == {}
