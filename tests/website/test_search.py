"""The site's search, in a real browser."""

import re
import tomllib
from fnmatch import fnmatch
from pathlib import Path
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from shardlab_dev.site import markdown, search, sources

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:::myst_parser"),  # about its own use of Sphinx
]

QUERIES = tomllib.loads(Path(__file__).with_name("queries.toml").read_text())
LONG_PAGE_MS = 60_000  # the page of known messages loads slowly on a busy machine


def results(site, page, query):
    page.goto(f"{(site / 'search.html').as_uri()}?q={quote(query)}")
    return page.locator("ul.search > li > a").evaluate_all(
        "links => links.map(link => link.getAttribute('href'))"
    )


def address_of(root, name):
    """The start of the address of "lesson 07", "recipe 07" or "docs/slurm"."""
    kind, _, number = name.partition(" ")
    if not number:
        return f"{name}.html"
    (lesson,) = root.glob(f"notebooks/{number}_*.ipynb")
    if kind == "lesson":
        return f"notebooks/{lesson.stem}.html"
    title = re.findall(r"## Recipe: (.+)", sources.prose(lesson))[-1]
    return f"recipes.html#{markdown.anchor(title)}"


def test_the_wanted_page_is_among_the_first_three(root, site, page):
    misses = {}
    for query, names in QUERIES.items():
        wanted = tuple(address_of(root, name) for name in names)
        first_three = results(site, page, query)[:3]
        if not any(address.startswith(wanted) for address in first_three):
            misses[query] = first_three
    assert misses == {}


@pytest.mark.parametrize(
    ("typed", "usual"),
    [
        ("synchronise", "synchronize"),
        ("replicas", "replica"),
        ("speculatvie decoding", "speculative decoding"),
        ("prefixcaching", "prefix caching"),
        ("Paged Attention", "PagedAttention"),
        ("max_num_seqs", "--max-num-seqs"),
        ("what is the roofline?", "roofline"),
        ("perplex", "perplexity"),
        ("bnb", "bitsandbytes"),
    ],
)
def test_another_way_to_write_a_query_finds_its_best_page(site, page, typed, usual):
    best_page = results(site, page, usual)[0].partition("#")[0]
    assert best_page in [address.partition("#")[0] for address in results(site, page, typed)[:3]]


def test_search_says_what_it_corrected_and_what_it_lacks(site, page):
    summary = page.locator("#search-results > p")
    assert results(site, page, "pipline zqxzqx")
    expect(summary).to_contain_text("Searched for: pipeline zqxzqx. No page has: zqxzqx.")
    for query in ("zqxzqx", "?!?", "分散"):
        assert results(site, page, query) == []
        expect(summary).to_contain_text("Nothing was found")


def test_each_note_for_the_search_names_a_page(site):
    pages = [path.relative_to(site).with_suffix("").as_posix() for path in site.rglob("*.html")]
    for pattern in [*search.NOTES["topics"], *search.NOTES["weights"]]:
        assert any(fnmatch(name, pattern) for name in pages), pattern


@pytest.mark.parametrize("from_disk", [True, False], ids=["file", "http"])
def test_search_leads_to_a_recipe_a_term_and_a_message(site, served, page, from_disk):
    page.goto(f"{site.as_uri() if from_disk else served}/index.html")
    for words, target in (
        ("70B on four 24 GB GPUs", "recipes.html"),
        ("perplexity", "glossary.html#term-Perplexity"),
        ("CUBLAS_STATUS_ALLOC_FAILED", "troubleshooting.html"),
        ("Disk or quota full", "troubleshooting.html#disk-or-quota-full"),
    ):
        page.locator(".sidebar-search").first.fill(words)
        page.keyboard.press("Enter")
        with page.expect_navigation(url=re.compile(target), timeout=LONG_PAGE_MS):
            page.locator(f'ul.search a[href*="{target}"]').first.click()
        expect(page.locator("article")).to_contain_text(
            words, ignore_case=True, timeout=LONG_PAGE_MS
        )


@pytest.mark.parametrize(
    ("pasted", "among_the_first"),
    [
        ("--max-model-len", "Glossary › --max-model-len"),
        ("137", "SIGKILL"),
        ("401", ""),
        ("127.0.0.1", ""),
        ("export SOCKET=$(mktemp -d /tmp/vllm.XXXXXX)/api.sock", "short.sbatch"),
        ("#SBATCH --no-requeue", "serve.sbatch"),
    ],
)
def test_search_puts_an_exact_match_first(site, page, pasted, among_the_first):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((site / "search.html").as_uri())
    page.locator("article .sidebar-search").fill(pasted)
    page.keyboard.press("Enter")
    expect(page.locator("ul.search li").first).to_contain_text(pasted)
    assert among_the_first in "".join(page.locator("ul.search > li > a").all_text_contents()[:4])
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_search_counts_its_pages_lists_each_once_and_marks_a_shortened_text(site, page):
    pages = [address.partition("#")[0] for address in results(site, page, "apptainer")]
    expect(page.locator("#search-results > p")).to_have_text(f"Pages found: {len(pages)}.")
    assert pages.count("docs/troubleshooting.html") == 1
    expect(page.locator("ul.search .also").first).to_be_visible()
    expect(page.locator("ul.search p", has_text=re.compile("…$")).first).to_be_visible()


def test_search_finds_an_error_with_other_numbers_and_keeps_a_query_as_text(site, page):
    error = "Total number of attention heads (52) must be divisible by tensor parallel size (7)."
    page.goto(f"{(site / 'search.html').as_uri()}?q={quote(error)}")
    expect(page.locator("ul.search a").first).to_have_attribute(
        "href", re.compile("troubleshooting.html#.*head")
    )
    page.goto(f"{(site / 'search.html').as_uri()}?q={quote('<img src=x id=live> zqx')}")
    assert page.locator("#live").count() == 0
