"""A cell's stored output as HTML.

The output's own HTML, SVG and scripts are never used, since a model may have written them.
"""

import html
import re
from typing import Any

from shardlab_dev.outputs import TERMINAL_CODE
from shardlab_dev.site import markdown


def picture(output: Any) -> str | None:
    data = output.get("data", {}).get("image/png")
    if not data:
        return None
    description = output.metadata.get("image/png", {}).get("alt", "")
    alt = html.escape(" ".join(description.split()))
    encoded = re.sub(r"[^A-Za-z0-9+/=]", "", data)
    return f'<img class="picture" alt="{alt}" src="data:image/png;base64,{encoded}">'


def rich(output: Any) -> str | None:
    """The output's Markdown or picture as HTML, or None if only plain text may be shown."""
    text = output.get("data", {}).get("text/markdown")
    if text:
        return markdown.inert_html(text)
    image = picture(output)
    return f'<div class="picture-frame">{image}</div>' if image else None


def plain(output: Any) -> str:
    if output.output_type == "error":
        return f"{output.ename}: {output.evalue}"
    text = output.get("text") or output.get("data", {}).get("text/plain", "")
    return TERMINAL_CODE.sub("", text)
