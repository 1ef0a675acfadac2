from pathlib import Path

import nbformat
import pytest
from conftest import draws
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
SHORTENED = {
    "2_your_own_fault": {"450_000": "8192"},  # one training iteration
    "4_dactyl": {"(POLICY, seconds=6)": "(POLICY, seconds=0.4)"},
    "5_your_own_method": {
        "rfa.PPOConfig()": 'rfa.PPOConfig(envs=8, horizon=4, minibatches=2, optimiser="adam")',
        "500_000": "64",  # two training iterations
        "repeats=1": 'suite="smoke", repeats=1',
    },
}


def test_every_shortened_notebook_exists():
    assert set(SHORTENED) <= {path.stem for path in ROOT.glob("notebooks/*.ipynb")}


@draws
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_its_pictures(path, tmp_path):
    (tmp_path / "experiments").symlink_to(ROOT / "experiments")
    (directory := tmp_path / "notebooks").mkdir()
    notebook = nbformat.read(path, as_version=4)
    for old, new in SHORTENED.get(path.stem, {}).items():
        (cell,) = [cell for cell in notebook.cells if old in cell.source]
        cell.source = cell.source.replace(old, new)
    NotebookClient(notebook, timeout=400, resources={"metadata": {"path": directory}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
