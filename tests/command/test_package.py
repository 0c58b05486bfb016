import ast
import shutil
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.clusters import ROOT
from tests.support.deployment import shell

PACKAGES = ("bqfl", "launcher", "ledger", "node", "qnn")


def test_the_wheel_holds_every_file_of_the_packages(tmp_path):
    source = tmp_path / "source"
    for package in PACKAGES:
        shutil.copytree(
            ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__", ".*")
        )
    files = {str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    shell(
        sys.executable,
        "-c",
        f"from setuptools import build_meta; build_meta.build_wheel({str(tmp_path)!r})",
        cwd=source,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info" not in name} == files


def get_imports(path):
    for statement in ast.walk(ast.parse(path.read_text())):
        if isinstance(statement, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom) and not statement.level:
            yield statement.module.partition(".")[0]


def test_every_package_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {canonicalize_name(Requirement(line).name) for line in project["dependencies"]}
    sources = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    imported = {module for path in sources for module in get_imports(path)}
    foreign, providers = imported - {*PACKAGES, *sys.stdlib_module_names}, packages_distributions()
    assert "numpy" in foreign
    assert not {
        module
        for module in foreign
        if declared.isdisjoint(map(canonicalize_name, providers.get(module, ())))
    }
