"""Runs the manual. A block whose first line is `# name.ext` is that file, and the rest are run."""

import ast
import importlib
import re
import shlex
import subprocess
import sys
from pathlib import Path

import manual
import pytest
from suite_toys import Inline

from rlzoo.core import registry
from rlzoo.core.component import is_built_in
from rlzoo.tools.benchmark import runner

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page):
    return re.findall(
        r"^```(sh|python|gin|toml(?=\n# \w+\.toml))\n(.*?)^```",
        page.read_text("utf-8"),
        re.M | re.S,
    )


# The worked example takes minutes as it stands, so it is run with less of everything.
SHORTER = {
    "total_steps = 30_000": "total_steps = 256\ntrain.eval_every = 256\nRollouts.num_envs = 1",
    "trials = 16\nseeds = 2": "trials = 1\nseeds = 1\nfinal_seeds = 1\nprune = false",
    "[cases.tuned]": "seeds = 1\nepisodes = 2\n[cases.tuned]",
}


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.stem)
def test_the_examples_work(page, command, monkeypatch):
    monkeypatch.setattr(runner, "LocalProcess", lambda root, cores: Inline(root))
    found = blocks(page)
    for old, new in SHORTER.items() if page.stem == "worked-example" else ():
        assert any(old in text for _, text in found)
        found = [(kind, text.replace(old, new).replace(" --jobs 2", "")) for kind, text in found]
    run_blocks(found, command, monkeypatch)


def run_blocks(blocks, command, monkeypatch):
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))
    for language, text in blocks:
        if name := re.match(r"# (\w+\.(py|gin|toml))\n", text):
            Path(name[1]).write_text(text, "utf-8")
            # Another page may have had a module of that name.
            sys.modules.pop(Path(name[1]).stem, None)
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


def test_the_readme_links_to_every_page():
    readme = PAGES[0].read_text("utf-8")
    unlisted = [page.name for page in PAGES if f"({page.relative_to(ROOT)})" not in readme]
    assert unlisted == ["README.md", "index.md"]


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
                anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in anchors, (page.name, anchor)


def built_ins():
    return {name: kind for name, kind in registry.load_all().items() if is_built_in(kind)}


def tables(text):
    """Each table as rows of cells, with its header first."""
    for table in re.findall(r"(?:^\|.*\n)+", text, re.M):
        header, _, *rows = table.splitlines()
        yield [[cell.strip() for cell in row.split("|")[1:-1]] for row in [header, *rows]]


@pytest.mark.parametrize("name", ["PPO", "SAC", "TD3", "DQN"])
def test_the_defaults_beside_stable_baselines3s_are_the_codes(name):
    algorithm = built_ins()[name.lower()]()
    parts = [algorithm, *(getattr(algorithm, field) for field in algorithm.settings())]
    page = (ROOT / "docs/how-to/move-from-stable-baselines3.md").read_text("utf-8")
    _, *rows = next(tables(page.partition(f"### {name}\n")[2]))
    for *_, binding, default in rows:
        owner, field = binding.strip("`").split(".")
        found = [getattr(part, field) for part in parts if type(part).__name__ == owner]
        assert found and found == [ast.literal_eval(default.strip("`"))] * len(found), binding


def test_what_comes_from_the_code_is_up_to_date():
    stale = [path.name for path, text in manual.pages() if path.read_text("utf-8") != text]
    assert not stale, "Run: python tests/manual.py"


def test_each_algorithm_has_a_paper():
    _, *rows = next(tables((ROOT / "docs/reference/citing.md").read_text("utf-8")))
    assert built_ins().keys() <= {use.split("`")[1] for use, *_ in rows}
