"""Imports point only down the list of layers, wherever in a file they stand."""

import ast
import functools
import graphlib
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

from fastsoftmax.kernels import catalogue
from fastsoftmax.kernels.runtime import cache

PACKAGE = Path(__file__).parents[1] / "fastsoftmax"
# "__init__" is the public face: the command line may use it, and it gathers what lies below.
LAYERS = ["__main__", "cli", "__init__", "estimator", "training", "model", "tables", "solvers", "problem"]
LAYERS += ["data", "kernels", "support"]
KERNEL_LAYERS = ["__init__", "catalogue", "api", "fitting", "drivers", "micro", "operands", "simd", "runtime"]
SOURCES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))
DECORATORS = {"entry", "Entry", "serial", "inlined", "parallel", "primitive", "builtin", "njit", "jit"}
# The kernels import only this from outside, and compile nothing of it.
UNCOMPILED = "fastsoftmax.support.arrays"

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
    names = [name for name in imports(source) if name.startswith("fastsoftmax.kernels")]
    assert {name.split(".")[2] for name in names} <= set(allowed)


def module_of(source):
    return ".".join(["fastsoftmax", *source.with_suffix("").parts]).removesuffix(".__init__")


@functools.cache
def import_graph():
    """For each module of the package, those that it imports."""
    modules = {module_of(source): source for source in SOURCES}
    return {
        module: {name if name in modules else name.rpartition(".")[0] for name in imports(source)}
        & modules.keys()
        for module, source in modules.items()
    }


def test_no_imports_go_in_a_circle():
    assert len(list(graphlib.TopologicalSorter(import_graph()).static_order())) == len(SOURCES)


def test_a_kernels_key_covers_every_module_of_kernels_that_it_imports():
    reached = {}
    for module in graphlib.TopologicalSorter(import_graph()).static_order():
        reached[module] = {module}.union(*(reached[each] for each in import_graph()[module]))
    for module in {form.module for form in catalogue.forms()}:
        covered = cache.reached_from(module.removeprefix("fastsoftmax.kernels."))
        assert {f"fastsoftmax.kernels.{each}" for each in covered} == reached[module] - {UNCOMPILED}


def test_tables_know_no_flag():
    for source in (PACKAGE / "tables").rglob("*.py"):
        assert not re.findall(r"--[a-z][-a-z]+", source.read_text("utf-8")), source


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
    used = set().union(*(import_graph()[module_of(each)] for each in SOURCES if layer_of(each) == "kernels"))
    assert {module for module in used if not module.startswith("fastsoftmax.kernels")} == {UNCOMPILED}
