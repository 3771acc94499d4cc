"""Imports point only down the list of layers, wherever in a file they stand."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "fastsoftmax"
# "__init__" is the public face: the command line may use it, and it gathers what lies below.
LAYERS = [
    *["__main__", "cli", "files", "__init__", "estimator", "selection", "training", "penalty_range"],
    *[
        "starts",
        "checkpoint",
        "model",
        "model_file",
        "inference",
        "encoding",
        "solvers",
        "scaled_objective",
        "hessian",
    ],
    *["objective", "data", "kernels", "progress", "conversion", "storage", "extras", "warning", "wording"],
    "background",
]
KERNEL_LAYERS = [
    "__init__",
    "catalogue",
    "api",
    "descent",
    "solver",
    "drivers",
    "micro",
    "operands",
    "simd",
    "runtime",
]
SOURCES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))
DECORATORS = {"entry", "Entry", "serial", "inlined", "parallel", "primitive", "builtin", "njit", "jit"}

every_source = pytest.mark.parametrize("source", SOURCES, ids=str)


def imports(source):
    """Yield the full dotted name of everything that a file imports."""
    for node in ast.walk(ast.parse((PACKAGE / source).read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = ".".join(["fastsoftmax", *source.parent.parts])
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def layer_of(source):
    return source.parts[0].removesuffix(".py")


def imported_layers(source):
    for name in imports(source):
        package, layer, *_ = [*name.split("."), ""]
        if package == "fastsoftmax":
            yield layer if layer in map(layer_of, SOURCES) else "__init__"


def test_every_module_has_a_layer():
    assert SOURCES
    assert set(map(layer_of, SOURCES)) <= set(LAYERS)


@every_source
def test_imports_point_down(source):
    above = LAYERS[: LAYERS.index(layer_of(source))]
    assert not set(imported_layers(source)) & set(above)


@pytest.mark.parametrize("source", [each for each in SOURCES if layer_of(each) == "kernels"], ids=str)
def test_imports_point_down_among_the_kernels(source):
    allowed = KERNEL_LAYERS[KERNEL_LAYERS.index(source.parts[1].removesuffix(".py")) :]
    assert {name.split(".")[2] for name in imports(source) if name.startswith("fastsoftmax")} <= set(allowed)


def test_no_two_classes_share_a_name():
    trees = [ast.parse((PACKAGE / source).read_text("utf-8")) for source in SOURCES]
    names = [node.name.lstrip("_") for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)]
    # The estimators' warning is the library's, and scikit-learn's as well.
    assert {name for name in names if names.count(name) > 1} == {"ConvergenceWarning"}


def test_only_the_estimators_import_scikit_learn():
    users = {layer_of(each) for each in SOURCES for name in imports(each) if name.split(".")[0] == "sklearn"}
    assert users == {"estimator"}


def test_compiled_code_lives_where_the_cache_digest_looks():
    def compiles(source):
        tree = ast.parse((PACKAGE / source).read_text("utf-8"))
        used = [each for node in ast.walk(tree) for each in getattr(node, "decorator_list", [])]
        used += [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
        return any(ast.unparse(each).rpartition(".")[2] in DECORATORS for each in used)

    assert {layer_of(source) for source in SOURCES if compiles(source)} == {"kernels"}
    below = {layer for each in SOURCES if layer_of(each) == "kernels" for layer in imported_layers(each)}
    assert below == {"kernels"}
