"""The examples in the README and the manual run, and their links lead somewhere."""

import doctest
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(
        r"^```(?:python|pycon)\n(.*?)^```",
        page.read_text(encoding="utf-8"),
        re.DOTALL | re.MULTILINE,
    )


def needs_torch(block):
    return re.search(r"(import|from) (safetensors\.)?torch", block) is not None


def cases():
    for page in (page for page in PAGES if blocks(page)):
        yield pytest.param(page, False, id=page.name)
        if any(map(needs_torch, blocks(page))):
            yield pytest.param(page, True, id=f"{page.name}-torch", marks=pytest.mark.torch)


@pytest.mark.parametrize(("page", "with_torch"), list(cases()))
def test_the_examples_run(page, with_torch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in (block for block in blocks(page) if with_torch or not needs_torch(block)):
        if "import onnxruntime" in block:
            pytest.importorskip("onnxruntime")
        if ">>>" not in block:
            exec(compile(block, page.name, "exec"), namespace)
            continue
        example = doctest.DocTestParser().get_doctest(block, {}, page.name, str(page), 0)
        example.globs = namespace
        runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
        assert runner.run(example, clear_globs=False).failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_reference_is_current():
    from docs import make_api

    assert make_api.PAGE.read_text(encoding="utf-8") == make_api.page(), "run docs/make_api.py"
