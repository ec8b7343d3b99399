"""pandas' description of a table, which a Parquet file keeps beside its columns."""

import json
from collections.abc import Mapping
from typing import Any

KEY = b"pandas"
_WHOLE_NUMBERS = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}


class Description:
    """Only what is true of the file. A description often outlives a filter or a change of columns.

    pandas stores an index of evenly spaced numbers only here. `ranges` has those as columns.
    """

    def __init__(self, schema: Any, rows: int) -> None:
        self.ranges: dict[str, range] = {}
        self.has_default_index = False  # 0, 1, 2 and so on, which is no column
        self._content: dict[str, Any] = {}
        try:
            self._read(json.loads(schema.metadata[KEY]), schema.names, rows)
        except (TypeError, LookupError, ValueError, AttributeError):
            self.ranges = {}  # there is none, or pandas could not use it either

    def _read(self, content: dict[str, Any], names: list[str], rows: int) -> None:
        described = [{"field_name": one["name"]} | one for one in content["columns"]]
        columns = [one for one in described if one["field_name"] in names]
        levels = content["index_columns"]
        index = []
        for number, level in enumerate(levels):
            if isinstance(level, str):
                if level in names:
                    index.append(level)
                continue
            values = range(level["start"], level["stop"], level["step"])
            if len(levels) == 1 and level["name"] is None and values == range(rows):
                self.has_default_index = True
            elif len(values) == rows:
                name = free_name(level["name"], number, [*names, *self.ranges])
                self.ranges[name] = values
                index.append(name)
                columns.append({"name": level["name"], "field_name": name} | _WHOLE_NUMBERS)

        # pandas cannot read the answer's names as numbers, dates or tuples.
        headers = content.get("column_indexes", [])
        if len(headers) != 1 or headers[0].get("pandas_type") != "unicode":
            headers = []
        changes = {"columns": columns, "index_columns": index, "column_indexes": headers}
        self._content = content | changes

    def for_output(self, renamed: Mapping[str, str], positions: str | None) -> dict[bytes, bytes]:
        """`positions` names a further column, which is to be the index."""
        if not self._content:
            return {}
        columns = []
        for column in self._content["columns"]:
            new_name = renamed.get(column["field_name"])
            columns.append(
                column | {"name": new_name, "field_name": new_name} if new_name else column
            )
        index = [renamed.get(name, name) for name in self._content["index_columns"]]
        if positions:
            columns.append({"name": None, "field_name": positions} | _WHOLE_NUMBERS)
            index = [positions]
        content = self._content | {"columns": columns, "index_columns": index}
        return {KEY: json.dumps(content).encode()}


def free_name(name: object, level: int, taken: list[str]) -> str:
    """The name under which pandas itself stores an index as a column."""
    if name is not None and str(name) not in taken:
        return str(name)
    while f"__index_level_{level}__" in taken:
        level += 1
    return f"__index_level_{level}__"
