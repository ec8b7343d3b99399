import functools
import http.server
import shutil
import threading

import nbformat
import pytest
from nbformat import v4
from playwright.sync_api import sync_playwright

from shardlab_dev.site.__main__ import build

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlE"
    "QVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
MARKUP = '<b id="live">model text</b> ![picture](missing.png) [link](missing.html)'


@pytest.fixture(scope="session")
def site(root, tmp_path_factory):
    out = tmp_path_factory.mktemp("site")
    assert build(root, out) == []
    return out


@pytest.fixture
def small_course(tmp_path):
    """A checkout with one lesson, whose model has written markup into every kind of output."""

    def code(source, *outputs, tags=()):
        return v4.new_code_cell(source, outputs=list(outputs), metadata={"tags": list(tags)})

    cells = [
        v4.new_markdown_cell("# 42 · Is it small?\n\nWe shall see.\n\n**Time:** a minute."),
        v4.new_markdown_cell("## Size\n\nHere is a model.\n\n**Predict.** How small?"),
        code("ask()", v4.new_output("stream", text=f"printed {MARKUP}")),
        v4.new_markdown_cell("Very small.\n\nAn aside."),
        code(
            "show()",
            v4.new_output("display_data", {"text/markdown": f"**rendered** {MARKUP}"}),
            v4.new_output("display_data", {"text/html": MARKUP, "text/plain": "in place of HTML"}),
            v4.new_output(
                "display_data",
                {"image/png": PIXEL},
                metadata={"image/png": {"alt": f'"> {MARKUP}'}},
            ),
        ),
        v4.new_markdown_cell("### Exercise 1: count\n\nHow many?"),
        code("count = ...", tags=["exercise"]),
        code("the_solution = 7", tags=["solution"]),
        v4.new_markdown_cell("## What to remember\n\nIt is small.\n\n## Recipe: say hello"),
        v4.new_raw_cell("#!/bin/bash\nNAME=you\necho hello $NAME", metadata={"tags": ["recipe"]}),
    ]
    choices = {
        1: [{"title": "Size", "show": ["Here is", "Predict."], "notes": "Count hands."}],
        2: [{"title": "Result", "show": "code"}, {"show": "output"}],
        4: [{"title": "Picture", "show": "picture"}],
    }
    cells[4].metadata.jupyter = {"source_hidden": True}
    for index, slides in choices.items():
        cells[index].metadata.slides = slides
    course = tmp_path / "course"
    for folder in ("notebooks", "docs", "slurm"):
        (course / folder).mkdir(parents=True)
    metadata = {"language_info": {"name": "python"}}
    nbformat.write(
        v4.new_notebook(cells=cells, metadata=metadata), course / "notebooks/42_small.ipynb"
    )
    (course / "README.md").write_text("# Course\n\n[Size](notebooks/42_small.ipynb#size)\n")
    (course / "docs/new.md").write_text(
        "# New\n\n[Top](../README.md#course), [a job](../slurm/a.sbatch), [all](../slurm/)\n"
    )
    (course / "slurm/a.sbatch").write_text("#!/bin/bash\nsrun hostname\n")
    return course


@pytest.fixture(scope="module")
def chromium(unavailable):
    programs = [shutil.which(name) for name in ("chromium", "chromium-browser", "google-chrome")]
    installed = [program for program in programs if program]
    if not installed:
        unavailable("no Chromium on PATH")
    flags = [
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=installed[0], args=flags)
        yield browser
        browser.close()


@pytest.fixture
def page(chromium):
    """A tab that must end with no script error, and no request to anywhere but the site."""
    tab = chromium.new_page(viewport={"width": 1280, "height": 720})
    faults = []

    def check_request(request):
        if not request.url.startswith(("file:", "data:", "http://127.0.0.1:")):
            faults.append(request.url)

    tab.on("request", check_request)
    tab.on("pageerror", lambda error: faults.append(error))
    yield tab
    tab.close()
    assert faults == []


@pytest.fixture
def served(site):
    """The site's address, under a prefix as on a shared web server."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/{site.name}"
        server.shutdown()
