"""The direction of imports."""

import ast
import graphlib
import subprocess
import sys

import pytest

from support.environments import ROOT

# Each may import only those before it.
PACKAGES = {"noxla_rules": ROOT / "rules/noxla_rules", "noxla": ROOT / "noxla", "edge_export": ROOT / "edge_export"}


def find_imports(directory):
    for file in directory.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((file, f"{node.module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize("package", PACKAGES)
def test_imports_go_one_way(package):
    later = {*list(PACKAGES)[list(PACKAGES).index(package) + 1 :], "benchmarks", "support"}
    assert not [(file, name) for file, name in find_imports(PACKAGES[package]) if name.partition(".")[0] in later]


def get_module_name(file):
    root = next(root for root in PACKAGES.values() if file.is_relative_to(root))
    return ".".join(file.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")


def test_the_compiler_has_no_import_cycle():
    """Imports inside functions count too. noxla/__init__.py is left out, since it loads the public names lazily."""
    roots = [PACKAGES["noxla_rules"], PACKAGES["noxla"]]
    modules = {get_module_name(file) for root in roots for file in root.rglob("*.py")} - {"noxla"}
    sorter = graphlib.TopologicalSorter(dict.fromkeys(modules, ()))
    for file, name in (pair for root in roots for pair in find_imports(root)):
        if (imported := name if name in modules else name.rpartition(".")[0]) in modules:
            sorter.add(get_module_name(file), imported)
    assert set(sorter.static_order()) >= modules


def test_only_the_bridge_imports_tensorflow():
    users = {file.parent for file, name in find_imports(PACKAGES["noxla"]) if name.startswith("tensorflow")}
    assert users == {PACKAGES["noxla"] / "tf"}


def test_one_package_touches_jaxs_internals():
    users = {file.parent for root in PACKAGES.values() for file, name in find_imports(root) if "jax._src" in name}
    assert users == {PACKAGES["noxla_rules"] / "internals"}


def test_importing_is_quiet_and_loads_no_framework():
    script = "import sys, noxla, edge_export; sys.exit(len({'jax', 'tensorflow', 'numpy'} & set(sys.modules)))"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (process.returncode, process.stdout, process.stderr) == (0, b"", b"")
