"""Each page's Python samples run, in order, as one script. What it links to or names exists."""

import re

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
#: On other pages, a short path may be one of the reader's own files.
ABOUT_THE_CODE = [ROOT / "docs/architecture.md", ROOT / "docs/contributing.md"]
FOLDERS = ("xrl/", "monitor/", "tests/", "benchmarks/", "examples/", "deploy/", "docs/", ".ci/")


def samples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def box(box):
    box.env["CXX"] = "none"  # these runs end before a compiler would have finished
    return box


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if samples(p)], ids=lambda page: page.name)
def test_samples_run(box, page):
    assert "Traceback" not in box.script("\n".join(samples(page))).stderr


@pytest.mark.slow
def test_commands_find_the_guides_recipe(box):
    page = ROOT / "docs/your-own-algorithm.md"
    box.write("my_ppo.py", samples(page)[0])
    train, evaluate = re.findall(r"^xrl (.*)", page.read_text(), re.MULTILINE)
    box.xrl(*train.split())
    assert "episode_reward_mean" in box.xrl(*evaluate.split()).stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_named_files_and_folders_exist(page):
    paths = [path for folder in FOLDERS for path in (ROOT / folder, *(ROOT / folder).rglob("*"))]
    known = [f"/{path.relative_to(ROOT)}" for path in paths]
    text = page.read_text()
    named = re.findall(rf"(?<![\w./-])(?:{'|'.join(map(re.escape, FOLDERS))})[\w./-]*\w", text)
    assert [name for name in named if f"/{name}" not in known] == []
    pattern = r"`([\w/]+\.py|[\w/]+(?=/`))" if page in ABOUT_THE_CODE else r"`(test_\w+\.py)`"
    endings = [f"/{name}" for name in re.findall(pattern, text)]
    assert [end for end in endings if not any(path.endswith(end) for path in known)] == []


@pytest.mark.parametrize("page", ABOUT_THE_CODE, ids=lambda page: page.name)
def test_named_classes_exist(page):
    source = "\n".join(path.read_text() for path in ROOT.glob("xrl/**/*.py"))
    known = {"Protocol", *re.findall(r"^class (\w+)", source, re.MULTILINE)}
    assert set(re.findall(r"`((?:[A-Z][a-z]+)+)`", page.read_text())) - known == set()
