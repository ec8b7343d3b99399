"""The built site, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from shardlab import memory
from shardlab.cli import parsing
from shardlab.diagnosis.catalogue import entries
from shardlab_dev.site import sources
from shardlab_dev.site.__main__ import build

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:::myst_parser"),  # about its own use of Sphinx
]

# The slides on which something sticks out, or the text is too small for the back of a room.
ILLEGIBLE = """() => [...document.querySelectorAll("main")].filter(main =>
    main.scrollHeight > main.clientHeight || main.scrollWidth > main.clientWidth
    || [...main.querySelectorAll("p, li, pre")].some(
        text => parseFloat(getComputedStyle(text).fontSize) < 22)
).map(main => main.textContent)"""


def printed_pages(page):
    return re.findall(rb"/MediaBox \[0 0 (\d+)\S* (\d+)", page.pdf(prefer_css_page_size=True))


def test_a_picture_is_legible_on_a_phone_and_a_tap_shows_all_of_it(site, page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((site / "notebooks/01_will_it_fit.html").as_uri())
    picture = page.locator("img.picture").first
    assert picture.bounding_box()["width"] >= 700  # so that a label of 10 points has 12 pixels
    picture.click(position={"x": 50, "y": 50})
    assert picture.bounding_box()["width"] <= 390


def test_the_troubleshooting_page_has_its_manual_and_every_message(root, site, page):
    page.goto((site / "docs/troubleshooting.html").as_uri())
    expect(page.locator("#how-it-chooses")).to_be_visible()
    titles = page.locator("article h3").evaluate_all(
        "headings => headings.map(heading => heading.textContent.replace(/¶$/, ''))"
    )
    manual = (root / "docs/troubleshooting.md").read_text().splitlines()
    of_manual = [line.removeprefix("### ") for line in manual if line.startswith("### ")]
    assert titles == of_manual + [entry.title for entry in entries()]
    for topic in {entry.topic for entry in entries()}:
        page.locator("#topics").get_by_role("link", name=topic, exact=True).click()
        expect(page.locator("section:target > h2")).to_contain_text(topic)


def test_every_page_is_in_the_menu_and_fits_a_phone(root, site, page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((site / "index.html").as_uri())
    captions = page.locator(".sidebar-tree .caption").all_text_contents()
    parts = [caption.startswith("The course") for caption in captions[:5]]
    assert parts == [True, True, False, False, False]
    assert captions[5:] == ["In a hurry", "Teach", "Manual"]
    manual = page.locator(".sidebar-tree > ul").last
    assert manual.locator('a[href*="notebooks/"]').count() == 0  # each lesson is in a part
    menu = page.locator(".sidebar-tree a").evaluate_all(
        "links => links.map(link => link.getAttribute('href'))"
    )
    sources = [*root.glob("notebooks/*.ipynb"), *root.glob("docs/*.md")]
    assert {f"{path.parent.name}/{path.stem}.html" for path in sources} <= set(menu)
    for name in menu:
        page.goto((site / name).as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, name


def test_each_recipe_is_copied_exactly(root, served, page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(f"{served}/recipes.html")
    for button, lesson in zip(page.locator(".copybtn").all(), sources.lessons(root), strict=True):
        button.focus()
        page.keyboard.press("Enter")
        recipe = sources.notebook(lesson).cells[-1].source
        assert page.evaluate("navigator.clipboard.readText()") == recipe.rstrip()


def test_every_command_and_option_is_listed(site, page):
    page.goto((site / "commands.html").as_uri())
    for name in parsing.COMMANDS:
        parser = parsing.parser_of(name)
        text = page.locator(f"#shardlab-{name}").text_content()
        flags = set(re.findall(r"--\w[\w-]*\w(?=[ ,\]])", parser.format_help())) - {"--help"}
        assert [flag for flag in flags if flag not in text] == []


def test_the_cheat_sheet_prints_on_one_a4_page(site, page):
    page.goto((site / "docs/cheat-sheet.html").as_uri())
    assert printed_pages(page) == [(b"594", b"841")]
    page.evaluate("document.querySelector('#cheat-sheet').append('More. '.repeat(1000))")
    assert len(printed_pages(page)) > 1


def test_no_slide_is_cut_off(root, site, page):
    for lesson in sources.lessons(root):
        page.goto((site / f"slides/{lesson.stem}.html").as_uri())
        assert page.evaluate(ILLEGIBLE) == [], lesson.name
    page.evaluate("document.querySelector('.text main p').append('More. '.repeat(1000))")
    assert len(page.evaluate(ILLEGIBLE)) == 1


def test_a_deck_works_alone_follows_the_keys_and_prints(site, page, tmp_path):
    copy = tmp_path / "deck.html"
    copy.write_bytes((site / "slides/01_will_it_fit.html").read_bytes())
    page.goto(copy.as_uri())
    count = page.locator("section").count()
    for key, number in (
        ("ArrowLeft", 1),
        ("ArrowRight", 2),
        ("End", count),
        ("ArrowLeft", count - 1),
    ):
        page.keyboard.press(key)
        expect(page.locator("footer:visible")).to_contain_text(f"{number} / {count}")
    assert page.evaluate(
        "document.images.length && [...document.images].every(image => image.naturalWidth)"
    )
    assert len(printed_pages(page)) == count
    expect(page.locator("aside:visible")).to_have_count(0)
    page.keyboard.press("n")
    expect(page.locator("aside:visible")).to_be_in_viewport(ratio=0.99)
    assert len(printed_pages(page)) == count
    with page.expect_popup() as opened:
        page.keyboard.press("s")
    page.keyboard.press("Home")
    expect(opened.value.locator("body")).to_contain_text("Next: Three things fill a GPU")


def test_a_new_lesson_and_page_appear_and_model_text_stays_text(small_course, tmp_path, page):
    out = tmp_path / "out"
    assert build(small_course, out) == []
    for name in ("slides/42_small.html", "notebooks/42_small.html"):
        page.goto((out / name).as_uri())
        expect(page.locator("body")).to_contain_text('printed <b id="live">')
        assert page.locator("#live").count() == 0
        assert "model text" in page.locator("img").get_attribute("alt")
    expect(page.locator("strong", has_text="rendered")).to_be_visible()
    expect(page.locator(".highlight-bash .copybtn")).to_be_attached()
    expect(page.get_by_text("the_solution")).to_be_hidden()
    page.get_by_text("Show the solution").click()
    expect(page.get_by_text("the_solution")).to_be_visible()
    expect(page.get_by_text("show()")).to_be_hidden()
    page.get_by_text("Show the code").click()
    expect(page.get_by_text("show()")).to_be_visible()

    page.goto((out / "recipes.html").as_uri())
    expect(page.locator("#say-hello")).to_contain_text("run bash recipe.sh. Change: NAME")
    page.locator(".sidebar-tree").get_by_text("New").click()
    page.get_by_role("link", name="a job").click()
    expect(page.locator("article")).to_contain_text("srun hostname")


def test_a_warning_from_sphinx_stops_the_build(small_course, tmp_path):
    (small_course / "docs/bad.md").write_text("# Bad\n\n### Too deep\n")
    assert "docs/bad.md:3: WARNING" in build(small_course, tmp_path / "out")[0]


def test_the_recipe_for_70b_names_a_model_that_fits_and_how_to_get_it(site, page):
    page.goto((site / "recipes.html").as_uri())
    page.get_by_role("row", name="70B on four").get_by_role("link").click()
    note = page.locator("section:target p", has_text="gated")
    expect(note).to_contain_text("hf auth login")
    hub_ids = [name for name in note.locator("code").all_text_contents() if "/" in name]
    assert hub_ids[0] == "meta-llama/Llama-3.1-70B-Instruct"
    for hub_id in hub_ids:
        plan = memory.plan(hub_id, "L4", gpus=4, quantization="nf4", engine="transformers")
        assert plan.verdict == "fits"
