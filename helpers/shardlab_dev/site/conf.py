"""Sphinx's settings. The sources are what `stage.write` makes of the checkout."""

from sphinx.application import Sphinx

from shardlab_dev.site import columns

project = "shardlab"
extensions = ["myst_nb", "sphinx_copybutton"]

nb_execution_mode = "off"
nb_merge_streams = True
nb_render_text_lexer = "text"
nb_code_prompt_show = "Show the solution"
nb_code_prompt_hide = "Hide the solution"
myst_heading_anchors = 6  # the anchors that a code host makes
smartquotes = False  # or two hyphens before a flag become a dash
highlight_language = "none"

html_title = project
html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_js_files = ["site.js"]
html_copy_source = False
html_show_copyright = False
html_show_sphinx = False
html_use_index = False
copybutton_selector = (
    "div.highlight:not(.output.stream *, .output.stderr *, .output.text_plain *) > pre"
)

linkcheck_ignore = [
    r"https?://(127\.0\.0\.1|localhost)\b",  # examples
    r"(?!https?://)",  # the site's own files
]


def _add_search_scripts(app: Sphinx, page: str, *_: object) -> None:
    if page == "search":
        app.add_js_file("search-words.js")
        app.add_js_file("search-ranking.js")


def setup(app: Sphinx) -> None:
    app.connect("html-page-context", _add_search_scripts)
    for language in ("text", "none", "console"):
        app.add_lexer(language, columns.PrintedText)
