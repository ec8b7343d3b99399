"""Build the site, and check its links and those of its sources."""

import argparse
import contextlib
import io
import shutil
import sys
import tempfile
from pathlib import Path

from sphinx.cmd.build import build_main

from shardlab.plumbing.paths import COURSE
from shardlab_dev.site import links, search, slides, stage


def _run_sphinx(builder: str, sources: Path, out: Path) -> list[str]:
    """Run Sphinx, and return its faults."""
    arguments = [
        "--quiet",
        "--fail-on-warning",
        "--no-color",
        f"--builder={builder}",
        f"--conf-dir={Path(__file__).parent}",
        f"--doctree-dir={sources}.trees",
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


def build(root: Path, out: Path, external: bool = False) -> list[str]:
    """Build the site of the checkout at `root`, and return its faults.

    Only a site without faults replaces `out`.
    """
    if not _may_replace(out):
        return [
            f"{out} is not an earlier build of the site, and would be replaced. "
            "Move it, or name another folder."
        ]
    faults = links.in_sources(root)
    if faults:
        return faults
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        sources = scratch / "sources"
        built = scratch / "html"
        try:
            stage.write(root, sources, built)
        except slides.ChoiceError as error:
            return [str(error)]
        faults = _run_sphinx("html", sources, built)
        if not faults:
            search.write_index(built)
            faults = links.in_site(built)
        if external and not faults:
            faults = _run_sphinx("linkcheck", sources, scratch / "linkcheck")
        if not faults:
            shutil.rmtree(out, ignore_errors=True)
            shutil.copytree(built, out, dirs_exist_ok=True)
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m shardlab_dev.site", description=__doc__)
    parser.add_argument(
        "out", nargs="?", type=Path, default=COURSE / "site", metavar="DIR", help="default: site"
    )
    parser.add_argument(
        "--external", action="store_true", help="also visit each external link; needs the internet"
    )
    arguments = parser.parse_args()
    faults = build(COURSE, arguments.out, arguments.external)
    if faults:
        print("\n".join(faults), file=sys.stderr)
        return 1
    index = (arguments.out / "index.html").resolve()
    print(f"The site is built. Open {index.as_uri()}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
