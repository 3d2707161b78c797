"""The docs' examples run, and their links lead somewhere."""

import importlib
import re

import pytest
from support.documentation import ROOT, blocks, run_examples

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
# Other tests run these, each in its own environment.
ELSEWHERE = (
    "docs/adding-a-call.md",
    "docs/your-own-operator.md",
    "docs/npu.md",
    "docs/emulator.md",
    "docs/emulator-triton.md",
    "docs/estimates.md",
    "docs/openmmlab.md",
    "docs/races.md",
    "docs/report.md",
    "docs/torchvision.md",
    "docs/detectors.md",
)


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if p not in ELSEWHERE and blocks("python", p)])
def test_examples_run(page, tmp_path):
    run_examples(page, tmp_path)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", text).lower().replace(" ", "-") for text in headings}


def test_links_lead_somewhere():
    for page in PAGES:
        prose = re.sub(r"```.*?```", "", (ROOT / page).read_text(), flags=re.DOTALL)
        for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
            target = (ROOT / page).parent / file if file else ROOT / page
            assert target.is_file(), f"{page}: {file}"
            assert not anchor or anchor in anchors(target), f"{page}: {file}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES[1:] if f"]({page})" not in readme] == []


@pytest.mark.parametrize(
    "module",
    [
        *(f"ascend_ops{part}" for part in ("", ".onnx", ".npu", ".library", ".testing")),
        *("ascend_emulator", "ascend_emulator.estimate"),
    ],
)
def test_the_index_lists_every_public_name(module):
    listed = re.findall(r"(\w+)`", (ROOT / "docs/api.md").read_text())
    assert [name for name in importlib.import_module(module).__all__ if name not in listed] == []
