"""JSON that every program can read. Python's own may have NaN and Infinity, which are not JSON."""

import json
from typing import Any

_IN_PLACE_OF = {"NaN": None, "Infinity": "Infinity", "-Infinity": "-Infinity"}


def dumps(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    except ValueError:
        finite = json.loads(json.dumps(value), parse_constant=_IN_PLACE_OF.get)
        return json.dumps(finite, ensure_ascii=False)
