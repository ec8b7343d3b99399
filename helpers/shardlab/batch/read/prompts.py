"""From a record to a request."""

import difflib
import json
import os
import re
from collections import Counter
from itertools import chain
from typing import Any, NamedTuple

from shardlab import InputError
from shardlab.batch.notes import Notify
from shardlab.batch.options import Options
from shardlab.batch.read import chats, openai_batch, row_settings, templates
from shardlab.batch.read.columns import CERTAIN, LIKELY, key, listed
from shardlab.batch.read.formats.table_rows import IMPORT_ID
from shardlab.batch.read.input_file import Input
from shardlab.batch.request import EmptyRow, Record, Request, RowError
from shardlab.models import thinking_marks
from shardlab.plumbing.suggestions import suggestion

_SHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NULL!|NUM!|SPILL!|CALC!)")
_REPEAT_NUMBER = re.compile(r" \(\d+\)$")  # as in `text (2)`
_ANYTHING_IN_BRACES = re.compile(r"\{(.+?)\}")
_NAME_WITH_FORMAT = re.compile(r"\{([^{}:!]+)[:!][^{}\s]*\}")  # such as {price:.2f}
_CHAT_KEYS = ("messages", "conversation", "conversations")
_LIST_OF_TURNS = re.compile(r"""\[\s*[{\[\]"']""")  # a plain transcript may begin with [10:02]
_NEARLY_THE_SAME = 0.8  # for a column's name and a mistyped form of it
_WITH_PANDAS = 'With pandas: to_json(orient="records").'
_MISSING_VALUES = ("NA", "NULL", "nan", "NaN", "<NA>")  # of R, SQL and pandas
_MAY_HAVE_NO_TEXT = re.compile(f'"({"|".join(_MISSING_VALUES)})"|ImportId'.encode())


class Asked(NamedTuple):
    """All that one row adds to the command's options."""

    prompt: str | list[dict[str, Any]]
    settings: dict[str, Any]


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        if _SHEET_ERROR.fullmatch(value):
            raise RowError(f"The cell holds the spreadsheet error {value}. Correct its formula.")
        return value
    is_nan = value != value
    if value is None or is_nan:
        return ""
    return json.dumps(value, ensure_ascii=False)


class Prompts:
    """Decides, for the whole file, which columns make the prompt.

    Each role has a list of columns, because the rows of a JSONL file may spell one name in
    several ways.
    """

    def __init__(self, source: Input, options: Options, notify: Notify) -> None:
        self._source = source
        self._options = options
        self._notify = notify
        self._sampling = options.sampling()
        if options.thinking:
            variables = thinking_marks.template_variables(options.thinking == "on")
            self._sampling["chat_template_kwargs"] = variables
        self._refuse_table_as_one_row()
        names = filter(self._is_a_column, templates.names_in(options.template or ""))
        self._spellings = {name: self._find(name) for name in names}
        self._prompt_columns = self._choose_prompt_columns()
        self._system_columns = self._find(options.system_column) if options.system_column else []
        self._check_system_prompt()
        self._check_template()
        self._setting_columns: dict[str, str] = {}
        self._choose_setting_columns()
        self._refuse_columns_as_one_row()
        self._note_cells_that_are_no_text()

    def request(self, number: int, record: Record) -> Request:
        asked = self.asked(record)
        sampling = self._sampling | asked.settings
        if "seed" in asked.settings:
            sampling["seed"] += number % (self._options.samples or 1)
        elif "seed" in sampling:
            sampling["seed"] += number  # otherwise equal prompts would get equal samples
        if "chat_template_kwargs" in self._sampling:  # a row may add variables to --thinking
            variables = self._sampling["chat_template_kwargs"] | sampling["chat_template_kwargs"]
            sampling["chat_template_kwargs"] = variables
        return Request(number, asked.prompt, sampling)

    def asked(self, record: Record) -> Asked:
        """Raises EmptyRow or RowError for a row that makes no request."""
        settings = {}
        is_raw = self._options.raw

        if self._options.template:
            prompt: Any = self._fill_template(record, self._options.template)
        else:
            column, prompt = self._cell(record, self._prompt_columns)
            if column == "body" and isinstance(prompt, dict):
                line = openai_batch.parse(record, self._options, self._notify)
                prompt = line.prompt
                is_raw = isinstance(prompt, str)
                settings = line.settings
            elif _is_chat_as_text(column, prompt, is_raw):
                prompt = chats.from_text(prompt)

        if isinstance(prompt, list | dict) and prompt:
            prompt = self._with_system_prompt(self._checked_chat(prompt, is_raw), record)
        else:
            text = "" if prompt in ([], {}) else _as_text(prompt)
            if not text.strip():
                raise EmptyRow
            message = {"role": "user", "content": text}
            prompt = text if is_raw else self._with_system_prompt([message], record)
        if self._setting_columns:
            settings |= row_settings.of_record(record, self._setting_columns)
        return Asked(prompt, settings)

    def _cell(self, record: Record, columns: list[str]) -> tuple[str, Any]:
        """The name and the value of the one of these columns that the record fills."""
        given = [name for name in columns if record.get(name) not in (None, "")]
        if not given:
            return columns[0], None
        if len(given) > 1:
            raise InputError(
                f"{self._source.path} has rows with both {given[0]!r} and {given[1]!r}. "
                "Give --column."
            )
        return given[0], record[given[0]]

    def _fields(self, record: Record) -> dict[str, str]:
        spellings = self._spellings.items()
        return {name: _as_text(self._cell(record, columns)[1]) for name, columns in spellings}

    def _fill_template(self, record: Record, template: str) -> str:
        values = self._fields(record)
        if not any(value.strip() for value in values.values()):
            raise EmptyRow
        return templates.fill(template, values)

    def has_empty_field(self, record: Record) -> bool:
        try:
            return not all(value.strip() for value in self._fields(record).values())
        except RowError:
            return False

    def correction(self) -> str | None:
        """Why release 6cb2f68 made other prompts of the same rows, if it did."""
        for name in filter(templates.may_be_text, self._spellings):
            return f"It left {{{name}}} in the prompts, unfilled."
        if self._options.template or self._options.raw:
            return None
        for line in self._source.lines():
            column, value = self._cell(json.loads(line), self._prompt_columns)
            is_known = key(column) in ("messages", "conversation")
            if not is_known and _is_chat_as_text(column, value, is_raw=False):
                return f"It sent the chats in the column {column!r} as plain text."
        return None

    def _checked_chat(self, prompt: Any, is_raw: bool) -> list[dict[str, Any]]:
        messages = chats.messages(prompt)
        if is_raw:
            raise RowError("Chat messages cannot be sent as raw text. Leave out --raw.")
        if messages[-1]["role"] == "assistant":
            self._notify(
                "Some chats end with the assistant's answer, "
                "which the model will see and reply after."
            )
        return messages

    def _with_system_prompt(
        self, messages: list[dict[str, Any]], record: Record
    ) -> list[dict[str, Any]]:
        system = self._options.system
        if self._system_columns:
            _, value = self._cell(record, self._system_columns)
            system = _as_text(value) or system
        if not system or messages[0]["role"] in ("system", "developer"):
            return messages
        return [{"role": "system", "content": system}, *messages]

    # Choosing the columns

    def _columns_with_key(self, *keys: str) -> list[str]:
        found = []
        for name in self._source.columns:
            if key(_REPEAT_NUMBER.sub("", name)) in keys:
                found.append(name)
        return found

    def _is_a_column(self, name: str) -> bool:
        """Whether this text in braces is meant as a column, even if it is mistyped."""
        columns = self._source.columns
        if name in columns or not templates.may_be_text(name):
            return True
        if templates.starts_like_json(name):
            return False
        punctuated = [key(one) for one in columns if not re.fullmatch(r"[\w -]*", one)]
        return bool(difflib.get_close_matches(key(name), punctuated, 1, _NEARLY_THE_SAME))

    def _find(self, name: str) -> list[str]:
        """The column with exactly this name, or else all the other spellings of it."""
        columns = self._source.columns
        if name in columns:
            return [name]
        spellings = [column for column in columns if key(column) == key(name)]
        if spellings:
            return spellings
        hint = suggestion(name, columns) or f" It has {listed(columns)}."
        if self._options.template and name != self._options.system_column:
            hint += " For a brace that is only text, write \\{"
        raise InputError(f"{self._source.path} has no column {name!r}.{hint}")

    def _choose_prompt_columns(self) -> list[str]:
        if self._options.template:
            if not self._spellings:
                example = "{" + self._source.columns[0] + "}"
                raise InputError(
                    f"--template names no column. Put one in braces, such as {example}."
                )
            return []
        if self._options.column:
            return self._find(self._options.column)
        return self._certain_prompt_columns() or self._likely_prompt_columns()

    def _certain_prompt_columns(self) -> list[str]:
        columns = self._source.columns
        found = self._columns_with_key(*CERTAIN)
        has_batch_lines = "body" in columns and ("custom_id" in columns or "url" in columns)
        if has_batch_lines:
            found.insert(0, "body")
        if len(found) > 1:
            # Rows of different kinds may share a file. `_cell` refuses a row that is of two kinds.
            for line in self._source.lines():
                self._cell(json.loads(line), found)
        return found

    def _likely_prompt_columns(self) -> list[str]:
        columns = self._source.columns
        found = self._columns_with_key(*LIKELY)
        if columns == ["column_1"]:
            found = columns
        found = [name for name in found if name != "conversations"] or found  # the least likely
        keys = {key(name) for name in found}
        if len(keys) == 1:
            self._notify(f"The prompts are taken from the column {found[0]!r}.")
            return found
        if found:
            problem = f"several columns that could be the prompt: {listed(found)}"
        else:
            problem = f"no column named prompt or messages: {listed(columns)}"
        raise InputError(
            f"{self._source.path} has {problem}. "
            "Name one with --column, or join several with --template."
        )

    def _choose_setting_columns(self) -> None:
        in_prompt = {
            *self._prompt_columns,
            *self._system_columns,
            *chain(*self._spellings.values()),
        }
        found = row_settings.columns(self._source, self._options, in_prompt)
        for column, setting in found.items():
            if setting == row_settings.SYSTEM:
                self._system_columns.append(column)
            else:
                self._setting_columns[column] = setting

    # Likely mistakes in the options or the file

    def _check_system_prompt(self) -> None:
        system = self._options.system
        if system == "":
            self._notify("--system is empty, so the rows get no system prompt.")
        if not system:
            return
        if os.path.isfile(system):  # noqa: PTH113 (Path.is_file raises for long text)
            raise InputError(
                '--system takes text, not a file\'s name. Write: --system "$(cat FILE)"'
            )
        keys_in_braces = map(key, _ANYTHING_IN_BRACES.findall(system))
        if self._columns_with_key(*keys_in_braces):
            self._notify(
                "--system is the same for every row: "
                "columns in braces are filled in only by --template."
            )

    def _check_template(self) -> None:
        template = self._options.template or ""
        if "\\n" in template:
            self._notify(
                "--template has a backslash and an n, which stay as they are. "
                "For a line break, write $'...\\n...'."
            )
        for found in _NAME_WITH_FORMAT.finditer(template):
            if found[1] in self._source.columns and found[0][1:-1] not in self._spellings:
                raise InputError(f"--template has no formats. Write {{{found[1]}}} alone.")

    def _note_cells_that_are_no_text(self) -> None:
        """They are sent all the same, since a person may have written just that."""
        columns = [*self._prompt_columns, *chain(*self._spellings.values())]
        missing: Counter[str] = Counter()
        for line in filter(_MAY_HAVE_NO_TEXT.search, self._source.lines()):
            record = json.loads(line)
            cells = [str(record[name]) for name in columns if record.get(name) is not None]
            missing.update(set(cells).intersection(_MISSING_VALUES))
            if any(cell.startswith(IMPORT_ID) for cell in cells):
                self._notify(
                    "The first rows seem to be Qualtrics' descriptions of the columns, and are "
                    "sent like the others. To leave them out, give the CSV file as it was "
                    "exported, without --header-row."
                )
        for value, rows in missing.items():
            self._notify(
                f"{rows:,} rows have only {value} as their text, and are sent like the others. If "
                'that marks a missing value, empty those cells. In R: write.csv(..., na = "")'
            )

    def _refuse_table_as_one_row(self) -> None:
        """pandas writes these forms for orient="split" and orient="table"."""
        keys = set(self._source.columns) - {"index"}
        if self._source.rows == 1 and keys in ({"columns", "data"}, {"schema", "data"}):
            raise InputError(f"{self._source.path} holds one table, not rows. {_WITH_PANDAS}")

    def _refuse_columns_as_one_row(self) -> None:
        """By default, pandas writes a table as one JSON object that holds whole columns."""
        if self._source.rows != 1 or not self._prompt_columns:
            return
        record = json.loads(next(self._source.lines()))
        column, value = self._cell(record, self._prompt_columns)
        is_turns = isinstance(value, list) and all(isinstance(turn, dict) for turn in value)
        if column != "body" and isinstance(value, dict | list) and not is_turns:
            raise InputError(f"{self._source.path} holds columns, not rows. {_WITH_PANDAS}")


def _is_chat_as_text(column: str, value: Any, is_raw: bool) -> bool:
    if not isinstance(value, str):
        return False
    if key(column) in _CHAT_KEYS:
        return bool(_LIST_OF_TURNS.match(value))
    return not is_raw and chats.looks_like_chat(value)
