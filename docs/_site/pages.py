"""A Sphinx extension that fills in the front page and the navigation."""

import re
from pathlib import Path

from pygments.lexers.python import PythonLexer
from sphinx.application import Sphinx

DOCS = Path(__file__).resolve().parent.parent
README = DOCS.parent / "README.md"
SECTIONS = {
    ("tutorials",): "Tutorials",
    ("how-to",): "How-to guides",
    ("algorithms",): "Algorithms",
    ("reference", ""): "Reference",
}


def front_page() -> str:
    """The README. Its links to each folder of pages become a section of the navigation."""
    text = re.sub(r'(\]\(|src=")docs/', r"\1", README.read_text("utf-8"))
    text = re.sub(r"\]\((LICENSE|CHANGELOG)", r"](../\1", text)
    linked = dict.fromkeys(re.findall(r"\]\(([\w/-]+)\.md\)", text))
    for folders, caption in SECTIONS.items():
        pages = "\n".join(page for page in linked if page.rpartition("/")[0] in folders)
        text += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"
    return text


def without_outside_links(text: str, folder: Path) -> str:
    """The repository's other files are not on the site, so a link to one gives its path."""

    def replace(link: re.Match[str]) -> str:
        target = (folder / link[2]).resolve()
        if target.is_relative_to(DOCS):
            return link[0]
        path = target.relative_to(DOCS.parent).as_posix()
        return link[1] if path in link[1] else f"{link[1]} (`{path}`)"

    return re.sub(r"\[([^\]]+)\]\((\.\./[^)]+)\)", replace, text)


def complete(app: Sphinx, name: str, source: list[str]) -> None:
    if name == "index":
        source[0] = front_page()
    source[0] = without_outside_links(source[0], (DOCS / name).parent)


def setup(app: Sphinx) -> None:
    app.add_lexer("gin", PythonLexer)
    app.connect("source-read", complete)
    app.connect("env-get-outdated", lambda *_: ["index"])
