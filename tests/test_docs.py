"""The manual's Python examples run, its links resolve, and its generated pages are current."""

import re
import runpy
from pathlib import Path

import pytest
from conftest import draws

from rfa.evaluation import trial

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
RENDERING_PAGES = {"library", "policies"}
SMALL_PPO = 'rfa.PPOConfig(envs=8, horizon=4, minibatches=2, optimiser="adam")'
SMOKE_SUITE = 'suite="smoke", repeats=1'
# Each page's budgets. The README and the library page train the same method in the same directory.
REPLACEMENTS = {
    "README": {"step_count=5e6": f"{SMALL_PPO}, step_count=32, {SMOKE_SUITE}"},
    "library": {
        "length=100": "length=2",
        "rfa.PPOConfig()": SMALL_PPO,
        "variants, ppo,": f"variants, ppo, {SMOKE_SUITE},",
        "step_count=5e6": "step_count=32",
        "iteration_count=100": "iteration_count=1",
        "repeats=4": SMOKE_SUITE,
        "repeats=100": "repeats=1",
        '"trial.gif"': '"trial.gif", size=96',
    },
    "extending": {"repeats=1": SMOKE_SUITE},
    "policies": {"onset=3": "onset=0.1", "seconds=6": "seconds=0.2"},
}


def extract_examples(page):
    return re.findall(r"^```python\n(.*?)^```$", PAGES[page].read_text("utf-8"), re.M | re.S)


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("docs")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[draws] if page in RENDERING_PAGES else [])
        for page in PAGES
        if extract_examples(page) or page in REPLACEMENTS
    ],
)
def test_examples_run(page, working_directory, monkeypatch):
    monkeypatch.chdir(working_directory)
    monkeypatch.setattr(trial, "MAX_GOALS", 1)
    monkeypatch.setattr(trial, "GOAL_TIMEOUT_STEPS", 5)
    source = "\n".join(extract_examples(page))
    for old, new in REPLACEMENTS.get(page, {}).items():
        assert old in source, f"{page}.md no longer contains {old!r}"
        source = source.replace(old, new)
    script = working_directory / f"{page}_examples.py"
    script.write_text(source, "utf-8")
    runpy.run_path(str(script), run_name="__main__")


def test_every_page_with_replacements_exists():
    assert REPLACEMENTS.keys() | RENDERING_PAGES <= PAGES.keys()


def test_relative_links_resolve():
    broken = []
    for path in [*PAGES.values(), ROOT / "CHANGELOG.md", ROOT / "assets/README.md"]:
        text = re.sub(r"^```.*?^```$", "", path.read_text("utf-8"), flags=re.M | re.S)
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", text):
            name, _, anchor = link.partition("#")
            target = path.parent / name if name else path
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken.append(f"{path.name}: {link}")
    assert not broken


def test_generated_pages_are_current():
    for path, expected in runpy.run_path(str(ROOT / "docs/generate_api.py"))[
        "format_pages"
    ]().items():
        assert path.read_text("utf-8") == expected, "run python docs/generate_api.py"
