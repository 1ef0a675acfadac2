"""The installed package. These tests download its dependencies: run `make test-install`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SCRIPT = """
import rfa
config = rfa.preset("smoke", backend="cpu", healthy_steps=256)
rfa.train_stage("healthy", config, "run")
rfa.evaluate("run", "smoke", repeats=1, backend="mjx")
"""


@pytest.mark.install
@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("python", os.environ.get("PYTHONS", sys.executable).split())
def test_installed_package_trains_outside_checkout(python, source, tmp_path):
    def run_command(*command):
        return subprocess.check_output(command, cwd=tmp_path, timeout=900)

    run_command(python, "-m", "venv", "venv")
    pip, package = tmp_path / "venv/bin/pip", f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run_command(pip, "wheel", "--no-deps", ROOT)
        (package,) = tmp_path.glob("rfa-*.whl")
    run_command(pip, "install", package)
    run_command(pip.with_name("python"), "-c", SCRIPT)
    assert (tmp_path / "run/policy.npz").is_file()
    scores = run_command(
        pip.with_name("rfa"), *"evaluate rfa --suite smoke --repeats 1 --json".split()
    )
    assert json.loads(scores)["healthy"]["rate"] > 20
