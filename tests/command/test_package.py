"""What gets installed, as a wheel and in place."""

import ast
import os
import shutil
import site
import sys
import sysconfig
import tarfile
import tomllib
import venv
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.clusters import ROOT
from tests.support.deployment import shell

FOLDERS = ("launcher", "ledger", "node", "qnn")
PACKAGES = ("bqfl", *FOLDERS)
CLEAN = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def make_checkout(path, has_links):
    """Where git cannot make a link, as on Windows, it writes the target in a text file."""
    for package in PACKAGES:
        unwanted = shutil.ignore_patterns("__pycache__", ".*", *FOLDERS)
        shutil.copytree(ROOT / package, path / package, ignore=unwanted)
    for name in (
        "pyproject.toml",
        "constraints.txt",
        "Makefile",
        "README.md",
        "LICENSE",
        ".python-version",
    ):
        shutil.copy(ROOT / name, path)
    for folder in FOLDERS:
        (Path.symlink_to if has_links else Path.write_text)(path / "bqfl" / folder, f"../{folder}")
    return path


def build(kind, source):
    program = f"from setuptools import build_meta; build_meta.build_{kind}('dist')"
    shell(sys.executable, "-c", program, cwd=source, env=CLEAN)
    return next((source / "dist").glob({"wheel": "*.whl", "sdist": "*.tar.gz"}[kind]))


def list_wheel(source):
    with zipfile.ZipFile(build("wheel", source)) as wheel:
        return {name for name in wheel.namelist() if ".dist-info" not in name}


@pytest.mark.parametrize("has_links", [True, False])
def test_the_wheel_and_the_sdist_install_all_of_bqfl_and_nothing_else(tmp_path, has_links):
    source = make_checkout(tmp_path / "clone", has_links)
    files = [path for name in FOLDERS for path in (source / name).rglob("*") if path.is_file()]
    expected = {f"bqfl/{path.relative_to(source)}" for path in files}
    expected |= {"bqfl/__init__.py", "bqfl/__main__.py", "bqfl/methods.py", "bqfl/py.typed"}
    assert {"bqfl/qnn/data/mnist-sample.npz", "bqfl/node/observer/static/main.js"} < expected
    (left_by_an_older_release := source / "build/lib/node").mkdir(parents=True)
    (left_by_an_older_release / "__init__.py").touch()

    assert list_wheel(source) == expected
    with tarfile.open(build("sdist", source)) as sdist:
        sdist.extraction_filter = getattr(tarfile, "data_filter", None)
        sdist.extractall(tmp_path / "unpacked")
    assert list_wheel(next((tmp_path / "unpacked").iterdir())) == expected


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The python of a clone after `make install`. It borrows our libraries, and fetches none."""
    source = make_checkout(tmp_path_factory.mktemp("install") / "bqfl", has_links=True)
    venv.create(source / ".venv", symlinks=True)
    libraries = Path(sysconfig.get_path("purelib", "venv", {"base": source / ".venv"}))
    (libraries / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    offline = {"PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1", "PIP_NO_BUILD_ISOLATION": "0"}  # 0 is off
    shell("make", "install", "PYTHON=true", cwd=source, env=CLEAN | offline)
    return source / ".venv/bin/python"


@pytest.mark.xdist_group("installed")
def test_an_install_in_place_exposes_only_bqfl(installed):
    beside_the_clone = installed.parents[3]
    program = (
        "import bqfl, importlib.util as u; print(bqfl.__file__); "
        f"print([name for name in {PACKAGES} if u.find_spec(name)])"
    )
    path, found = shell(installed, "-c", program, cwd=beside_the_clone, env=CLEAN).splitlines()
    assert Path(path).samefile(beside_the_clone / "bqfl/bqfl/__init__.py")
    assert found == "['bqfl']"
    assert "bqfl" in shell(installed.with_name("bqfl"), "--version", cwd="/", env=CLEAN)


@pytest.mark.xdist_group("installed")
def test_a_users_own_modules_may_have_our_folders_names(installed, tmp_path):
    for name in FOLDERS:
        (tmp_path / f"{name}.py").write_text("IS_MINE = True")
    (tmp_path / "train.py").write_text(
        "import qnn, bqfl\n"
        "shape = dict(workers=1, miners=0, classes_per_worker=8, qubits=4, layers=1)\n"
        "bqfl.run('out', rounds=1, **shape)\n"
        "import node\n"
        "print(qnn.IS_MINE, node.IS_MINE, bqfl.open_chain('out').height)\n"
    )
    assert shell(installed, "train.py", cwd=tmp_path, env=CLEAN).endswith("True True 1\n")


@pytest.mark.xdist_group("installed")
def test_mypy_sees_our_types_from_a_users_script(installed, tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "mypy.ini").write_text(  # reading the libraries too would take a minute
        "[mypy]\nfollow_imports = skip\n[mypy-bqfl,bqfl.launcher.api]\nfollow_imports = silent\n"
    )
    (tmp_path / "train.py").write_text("import bqfl\nreveal_type(bqfl.open_chain('out'))\n")
    assert ".OpenChain" in shell(installed, "-m", "mypy", "train.py", cwd=tmp_path, env=CLEAN)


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
