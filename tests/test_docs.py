"""Runs the manual. A block whose first line is `# name.ext` is that file, and the rest are run."""

import importlib
import re
import shlex
import subprocess
from pathlib import Path

import pytest

import rlzoo
from rlzoo import registry

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page):
    return re.findall(r"^```(sh|python|gin)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.stem)
def test_the_examples_work(page, command, monkeypatch):
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))
    for language, text in blocks(page):
        if name := re.match(r"# (\w+\.(py|gin))\n", text):
            Path(name[1]).write_text(text, "utf-8")
            importlib.invalidate_caches()
        elif language == "python":
            exec(text, {"__name__": "__main__"})
        else:
            for program, *arguments in map(shlex.split, text.replace("\\\n", "").splitlines()):
                if program == "rlzoo":
                    status, output, errors = command(*arguments)
                    assert status == 0, (arguments, output, errors)
                else:
                    subprocess.run([program, *arguments], check=True)


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
                assert anchor in [h.lower().replace(" ", "-") for h in headings], (
                    page.name,
                    anchor,
                )


def public_names():
    rows = re.findall(
        r"^\| `(rlzoo[\w.]*)` \| (.*)", (ROOT / "docs/api.md").read_text("utf-8"), re.M
    )
    return {module: set(re.findall(r"`(\w+)`", names)) for module, names in rows}


def test_the_public_names_exist():
    assert public_names()["rlzoo"] == set(rlzoo.__all__)
    for module, names in public_names().items():
        assert names <= set(dir(importlib.import_module(module))), module
