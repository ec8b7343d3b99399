"""Build the site, and check its links and those of its sources."""

import argparse
import contextlib
import io
import shutil
import sys
import tempfile
from pathlib import Path

from sphinx.cmd.build import build_main

from shardlab import InputError
from shardlab.plumbing.paths import COURSE
from shardlab.teaching import classroom, selection
from shardlab_dev.site import for_a_class, links, search, slides, stage
from shardlab_dev.site.branding import Branding


def _run_sphinx(builder: str, sources: Path, out: Path, *options: str) -> list[str]:
    """Run Sphinx, and return its faults."""
    arguments = [
        "--quiet",
        "--fail-on-warning",
        "--no-color",
        f"--builder={builder}",
        f"--conf-dir={Path(__file__).parent}",
        f"--doctree-dir={sources}.trees",
        *options,
        str(sources),
        str(out),
    ]
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        status = build_main(arguments)
    if status == 0:
        return []
    faults = output.getvalue().replace(f"{sources}/", "").splitlines()
    return faults or [f"Sphinx ended with status {status}"]


def _may_replace(out: Path) -> bool:
    """Only an empty folder or an earlier build may be replaced."""
    if not out.exists():
        return True
    if not out.is_dir():
        return False
    return (out / ".buildinfo").exists() or not any(out.iterdir())


def build(
    root: Path, out: Path, external: bool = False, branding: Branding | None = None
) -> list[str]:
    """Build the site of the checkout at `root`, and return its faults.

    Only a site without faults replaces `out`.
    """
    if not _may_replace(out):
        return [
            f"{out} is not an earlier build of the site, and would be replaced. "
            "Move it, or name another folder."
        ]
    branding = branding or Branding()
    faults = links.in_sources(root)
    if faults:
        return faults
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        sources = scratch / "sources"
        built = scratch / "html"
        try:
            stage.write(root, sources, built, branding)
        except slides.ChoiceError as error:
            return [str(error)]
        faults = _run_sphinx("html", sources, built, *branding.sphinx_options(scratch))
        if not faults:
            search.write_index(built)
            faults = links.in_site(built)
        if external and not faults:
            faults = _run_sphinx("linkcheck", sources, scratch / "linkcheck")
        if not faults:
            shutil.rmtree(out, ignore_errors=True)
            shutil.copytree(built, out, dirs_exist_ok=True)
    return faults


def build_for_a_class(site: str, out: Path, external: bool = False) -> list[str]:
    """Build the lessons that a site file chooses, with its values, its title and its logo."""
    try:
        edition = classroom.load(site).edition
        branding = Branding.of(edition.site)
        with tempfile.TemporaryDirectory() as name:
            for_a_class.write(COURSE, Path(name), edition, branding)
            for note in selection.notes_on_prerequisites(edition.lessons):
                print(f"Note: {note}", file=sys.stderr)
            return build(Path(name), out, external, branding)
    except InputError as error:
        return [str(error)]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m shardlab_dev.site", description=__doc__)
    parser.add_argument(
        "out", nargs="?", type=Path, default=COURSE / "site", metavar="DIR", help="default: site"
    )
    parser.add_argument(
        "--external", action="store_true", help="also visit each external link; needs the internet"
    )
    parser.add_argument("--site", metavar="FILE", help="a class's site file")
    arguments = parser.parse_args()
    if arguments.site:
        faults = build_for_a_class(arguments.site, arguments.out, arguments.external)
    else:
        faults = build(COURSE, arguments.out, arguments.external)
    if faults:
        print("\n".join(faults), file=sys.stderr)
        return 1
    index = (arguments.out / "index.html").resolve()
    print(f"The site is built. Open {index.as_uri()}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
