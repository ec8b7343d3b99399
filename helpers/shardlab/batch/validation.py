"""Whether an answer is what it says it is: complete, and under a schema, JSON that fits it."""

import functools
import json
from typing import Any, NoReturn

from shardlab import InputError
from shardlab.batch.request import CUT_SHORT, SKIPPED, Answer, one_line

UNUSABLE_TEXT = "unusable_text"  # the key under which a failed answer keeps its text
# By their names in vLLM, OpenAI's API, and the other servers that imitate it.
_NORMAL_ENDS = (None, "stop", "eos", "eos_token", "stop_sequence", "end_turn")
_REACHED_A_LIMIT = (CUT_SHORT, "max_tokens", "model_length")
_JSON_KINDS = ("json_schema", "json_object")
_SHOWN_CHARACTERS = 200


def wants_json(response_format: dict[str, Any] | None) -> bool:
    return bool(response_format and response_format.get("type") in _JSON_KINDS)


def by_our_name(finish_reason: str | None) -> str | None:
    return CUT_SHORT if finish_reason in _REACHED_A_LIMIT else finish_reason


def _unusable(answer: Answer, problem: str) -> Answer:
    kept = {name: value for name, value in answer.items() if name != "response"}
    text = answer["response"]
    error = one_line(f"{problem} The text begins: {text[:_SHOWN_CHARACTERS]!r}")
    return kept | {"error": error, UNUSABLE_TEXT: text}


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number in JSON")


@functools.lru_cache(64)
def _validator(schema_text: str) -> Any:
    import jsonschema  # slow to import
    import referencing

    schema = json.loads(schema_text)
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    # With a registry of its own, it never downloads a schema that a $ref names.
    return kind(schema, registry=referencing.Registry())


def check_schema(schema: dict[str, Any]) -> None:
    import jsonschema

    try:
        _validator(json.dumps(schema)).check_schema(schema, format_checker=None)
    except jsonschema.SchemaError as error:
        raise InputError(
            f"--json-schema is not a valid schema, at {error.json_path}: "
            f"{one_line(error.message)}. Correct it there."
        ) from error


def _misfit(value: Any, response_format: dict[str, Any]) -> str | None:
    """A server may accept a schema and then ignore it."""
    described = response_format.get("json_schema")
    schema = described.get("schema") if isinstance(described, dict) else None
    if not isinstance(schema, dict):
        return None
    try:
        error = next(_validator(json.dumps(schema)).iter_errors(value), None)
    except Exception:  # Engines take schemas that this library does not, such as with \p{L}.
        return None
    if error is None:
        return None
    return f"The answer does not fit the schema, at {error.json_path}: {error.message[:200]}."


def _json_problem(answer: Answer, response_format: dict[str, Any]) -> str | None:
    try:
        value = json.loads(answer["response"], parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        if answer["finish_reason"] == CUT_SHORT:
            return "The tokens ran out before the JSON was complete. Raise --max-new-tokens."
        return "The answer is not JSON. The server may ignore schemas, or a --stop text ended it."
    return _misfit(value, response_format)


def judged(answer: Answer, response_format: dict[str, Any] | None) -> Answer:
    """The answer as it is, or marked as cut short, or as an error."""
    reason = by_our_name(answer.get("finish_reason"))
    if "response" not in answer or reason == SKIPPED:
        return answer
    answer = answer | {"finish_reason": reason}
    if reason != CUT_SHORT and reason not in _NORMAL_ENDS:
        return _unusable(answer, f"The answer did not end normally (finish_reason {reason}).")
    if response_format and wants_json(response_format):
        problem = _json_problem(answer, response_format)
        if problem:
            return _unusable(answer, problem)
    return answer
