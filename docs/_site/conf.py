"""Sphinx's settings. The pages are plain Markdown, and `pages` adds what only a site needs."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))

project = "rlzoo"
extensions = ["myst_parser", "pages"]
exclude_patterns = ["_site"]
myst_enable_extensions = ["html_image"]
myst_heading_anchors = 4
smartquotes = False  # It would turn the dashes of a flag into one.

html_theme = "furo"
html_title = "rlzoo"
html_static_path = ["style.css"]
html_css_files = ["style.css"]
html_copy_source = False
html_show_copyright = False
