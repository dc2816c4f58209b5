"""The Python snippets of the manual, and the examples."""

import re
import runpy
import subprocess
import sys

import pytest

from support.environments import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def extract_snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(extract_snippets, PAGES)), ids=lambda page: page.name)
def test_a_pages_snippets_run_in_order(page, tmp_path, monkeypatch):
    """The snippets hold the assertions."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.py").write_text("\n".join(extract_snippets(page)))
    runpy.run_path("page.py")


def test_link_targets_exist():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^)#: ]+)[)#]", page.read_text())]
    assert links and not [(page, link) for page, link in links if not (page.parent / link).exists()]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("quickstart.py", "verified in"),
        ("resnet.py", "ImageNet classes: 285"),
        pytest.param("minilm.py", "e-07\n", marks=pytest.mark.exhaustive),
        pytest.param("smollm.py", "the same text", marks=pytest.mark.exhaustive),
        pytest.param("whisper.py", "this is a test", marks=pytest.mark.exhaustive),
    ],
)
def test_an_example_works_in_both_formats(script, expected, tmp_path):
    assert (
        subprocess.check_output([sys.executable, ROOT / "examples" / script], cwd=tmp_path, text=True).count(expected)
        >= 2
    )
