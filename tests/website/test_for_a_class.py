"""`make site SITE=FILE`."""

import json
import subprocess

import pytest
from playwright.sync_api import expect

from shardlab_dev.site import syllabi
from shardlab_dev.site.__main__ import build_for_a_class

TITLE = 'R&D <b id="live">*day*</b> [1](x.md) {sub-ref}`today` "{slides}" {{ 1 + 1 }}'
LOGO = '<svg xmlns="http://www.w3.org/2000/svg" width="90" height="30"><circle r="30"/></svg>'
VALUES = {"account": "ws_2027", "partition": "a|b", "gpu": "L40S", "login": "h", "submit": True}


def site_file(folder, **keys):
    path = folder / "class.toml"
    path.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()))
    return str(path)


@pytest.mark.slow
def test_five_lessons_with_the_sites_values_title_and_logo(tmp_path, page):
    (tmp_path / "our <logo>.svg").write_text(LOGO)
    keys = {"lessons": [0, 1, 5, 7, 11], "title": TITLE, "logo": "our <logo>.svg", **VALUES}
    out = tmp_path / "out"
    assert build_for_a_class(site_file(tmp_path, **keys), out) == []
    for folder in ("notebooks", "slides"):
        numbers = sorted(path.name[:2] for path in (out / folder).iterdir())
        assert numbers == ["00", "01", "05", "07", "11"]

    page.goto((out / "index.html").as_uri())
    expect(page.locator("h1")).to_contain_text(TITLE)
    expect(page.locator(".sidebar-brand-text")).to_have_text(TITLE)
    assert page.locator("#live").count() == 0
    assert page.locator(".sidebar-logo").evaluate("logo => logo.naturalWidth") == 90
    page.get_by_role("link", name="Slides", exact=True).locator("visible=true").last.click()
    expect(page.locator("section.shown .brand")).to_have_text(TITLE)
    assert page.locator(".brand img").evaluate("logo => logo.naturalWidth") == 90
    page.goto((out / "slides/00_where_am_i.html").as_uri())
    assert "--account=ws_2027 '--partition=a|b'" in page.locator("body").text_content()


@pytest.mark.full
def test_every_other_lesson_builds_with_a_sites_values(tmp_path):
    others = sorted(set(range(18)) - {0, 1, 5, 7, 11})
    assert build_for_a_class(site_file(tmp_path, lessons=others, **VALUES), tmp_path / "out") == []


@pytest.mark.parametrize(("logo", "words"), [("gone.png", "Cannot read"), ("a.pdf", "PNG, JPEG")])
def test_a_wrong_logo_is_named(logo, words, tmp_path):
    (fault,) = build_for_a_class(site_file(tmp_path, logo=logo), tmp_path / "out")
    assert words in fault


@pytest.mark.parametrize(
    ("arguments", "expected"), [([], ""), (["SITE=it's a $file.toml"], "it's a $file.toml")]
)
def test_make_passes_on_only_a_site_from_its_command_line(arguments, expected, root, tmp_path):
    (tmp_path / "python").write_text('#!/bin/sh\nprintf %s "$3"\n')
    (tmp_path / "python").chmod(0o755)
    command = ["env", "SITE=the-cluster", "make", "-s", "-o", "site-tools", "site", *arguments]
    printed = subprocess.check_output([*command, f"BIN={tmp_path}"], cwd=root, text=True)
    assert printed == f"--site={expected}"


def test_a_syllabus_links_its_decks_and_their_slides(root):
    row = "| 0:10 | 20 | Lab 05: show slides 3 and 14 of deck 04, and deck 06 without slide 9 | 2 |"
    linked = syllabi.with_links(f"Lab 05\n{row}", sorted(root.glob("notebooks/0[46]*")))
    assert linked.count("Lab 05") == 2
    assert linked.count("<a ") == 5
    assert 'href="../slides/04_why_is_it_slow.html#14">14<' in linked
    assert 'href="../slides/06_split_one_model.html#9">9<' in linked
