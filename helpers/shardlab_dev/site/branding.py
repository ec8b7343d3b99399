"""A site's title and logo, for its pages and slides."""

import base64
import html
import re
import string
from dataclasses import dataclass
from pathlib import Path

from shardlab import InputError
from shardlab.plumbing import shell
from shardlab.plumbing.paths import small_file
from shardlab.sites.keys import Site

_MEDIA_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".svg": "image/svg+xml",
}
_LARGEST_LOGO_BYTES = 2**20  # each deck holds a copy


@dataclass(frozen=True)
class Branding:
    """With no arguments, it is the project's own."""

    title: str = ""
    logo: bytes = b""
    logo_suffix: str = ""

    @classmethod
    def of(cls, site: Site) -> "Branding":
        title = " ".join(site.title.split())
        if not site.logo:
            return cls(title)
        path = Path(shell.expanded(site.logo, site.account))
        way_out = "As `logo`, name a PNG, JPEG or SVG file of 1 MiB at most."
        if path.suffix.lower() not in _MEDIA_TYPES:
            raise InputError(f"The logo {path} has another format. {way_out}")
        return cls(title, small_file(path, _LARGEST_LOGO_BYTES, way_out), path.suffix.lower())

    @property
    def title_in_markdown(self) -> str:
        return re.sub(f"([{re.escape(string.punctuation)}])", r"\\\1", self.title)

    @property
    def on_title_slide(self) -> str:
        """HTML that needs no other file."""
        parts = []
        if self.logo:
            encoded = base64.b64encode(self.logo).decode()
            data = f"data:{_MEDIA_TYPES[self.logo_suffix]};base64,{encoded}"
            parts.append(f'<img alt="Logo" src="{data}">')
        if self.title:
            parts.append(f"<span>{html.escape(self.title)}</span>")
        return f'<div class="brand">{"".join(parts)}</div>' if parts else ""

    def sphinx_options(self, scratch: Path) -> list[str]:
        """The logo is written into `scratch`, under a name of ours."""
        options = []
        if self.title:  # the theme puts it into the page as it is
            options.append(f"--define=html_title={html.escape(self.title)}")
        if self.logo:
            file = scratch / f"logo{self.logo_suffix}"
            file.write_bytes(self.logo)
            options.append(f"--define=html_logo={file}")
        return options
