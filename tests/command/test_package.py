import shutil
import sys
import zipfile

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
