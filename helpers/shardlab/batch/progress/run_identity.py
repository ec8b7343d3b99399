"""What run.json says about a run and its model, and whether a later run is the same one.

A model that is loaded here is known by its commit, and by a digest of its config and of samples of
its weights. A job of --site adds its server's number type, and the flags that change answers. Any
other server is known by the `root` that /v1/models gives, or else only by the model's name.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

from shardlab.batch.options import PROMPT_OPTIONS

FORMAT = 1
READER = 3  # how the input is read and the answers are judged; release 6cb2f68 recorded no number
NO_FLAGS = "none"  # as server_flags, where an empty value would mean that they are not known
MAX_SHOWN_CHARACTERS = 80  # of a setting's value
START_AGAIN = (
    "Choose another output, or add --overwrite to set those answers aside and start again."
)

Identity = dict[str, Any]  # everything that decides the answers

# Not every run can know these. They are compared if both do, and the first value is kept.
_IF_KNOWN = ("revision", "root", "weights", "server_flags", "number_type", "weight_format")
# How an earlier release differed. A run that it began continues in its way.
RULES = ("label_spellings", "sampling_defaults")
# A run continues with the values with which it began.
_NOT_COMPARED = (
    "reader",
    "input",
    "first_max_tokens",
    "empty_rows",
    "model_name",
    "revision_asked",
    "software",
    *RULES,
    "unrecorded_answers",
)
OF_THE_ENGINE = ("engine", "model", "dtype", "quantization", "engine_options", "precision")
_OF_THE_MODEL = ("model", "root", "weights")
# The digest of a weights file comes from this many evenly spaced samples. Changing either number
# would stop every stored progress folder from resuming.
_WEIGHT_SAMPLES = 64
_SAMPLE_BYTES = 1024


def as_stored(identity: Identity) -> Identity:
    """In the form that it has after being read back, with lists in place of tuples."""
    return dict(json.loads(json.dumps({"format": FORMAT, **identity})))


def differing(earlier: Identity, current: Identity) -> list[str]:
    """The names of the settings that differ."""
    ignored = set(_NOT_COMPARED)
    ignored.update(name for name in _IF_KNOWN if not (earlier.get(name) and current.get(name)))
    if "weights" not in ignored:  # a model is the same wherever it is copied
        ignored.add("root")
    if earlier.get("prompts") == current.get("prompts"):
        ignored.update(PROMPT_OPTIONS)
    names = dict.fromkeys([*current, *earlier])
    return [
        name for name in names if name not in ignored and earlier.get(name) != current.get(name)
    ]


def with_facts(earlier: Identity, current: Identity) -> Identity:
    """`earlier`, with what the same run has learned about its engine since."""
    learned = {
        name: current[name]
        for name in (*_IF_KNOWN, "model_name")
        if current.get(name) and not earlier.get(name)
    }
    software = list(dict.fromkeys([*earlier.get("software", ()), *current.get("software", ())]))
    return earlier | learned | ({"software": software} if software else {})


def _shown(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)[:MAX_SHOWN_CHARACTERS]


def _how_to_give(name: str, value: object) -> str:
    if name == "row_settings":
        return f"give --row-settings {'on' if value else 'off'}"
    if value is None or value is False or value == NO_FLAGS:
        return "leave out that option"
    return "use its value"


def difference(earlier: Identity, current: Identity, names: list[str]) -> str:
    """The rest of a refusal that begins with the folder's name. `names` are those that differ."""
    if not earlier:
        return f"has answers, but its run.json is missing or damaged. {START_AGAIN}"
    if earlier.get("format") != FORMAT:
        return "was written by a later shardlab. Upgrade, or choose another output."
    name = next((name for name in PROMPT_OPTIONS if name in names), names[0])
    if name == "prompts" and "prompts" not in earlier:
        return (
            "holds answers to another input. An earlier shardlab began it, and so all columns "
            "must be unchanged. Run this command once on the file as it was then. After that, "
            f"only the prompts must stay the same. {START_AGAIN}"
        )
    if name == "prompts":
        return (
            "holds answers to another input: a prompt has been changed, added, removed or moved. "
            "Restore those rows, and put new or corrected ones in a file of their own. "
            + START_AGAIN
        )
    if "engine" in names:
        return (
            f"holds answers from another model or engine ({earlier.get('engine')}). {START_AGAIN}"
        )
    is_same_name = earlier.get("model_name") == current.get("model_name")
    if "revision" in names and is_same_name:
        return (
            f"holds answers from revision {earlier['revision']}, not {current['revision']}. "
            f"To continue that run, load or serve the model with --revision {earlier['revision']}. "
            f"{START_AGAIN}"
        )
    if any(name in names for name in _OF_THE_MODEL):
        which = earlier.get("model_name")
        if is_same_name or not which:
            return f"holds answers from another model, or another version of it. {START_AGAIN}"
        return f"holds answers from another model ({which}). {START_AGAIN}"
    cure = _how_to_give(name, earlier.get(name))
    return (
        f"holds answers made with {name} {_shown(earlier.get(name))}, not "
        f"{_shown(current.get(name))}. To continue that run, {cure}. {START_AGAIN}"
    )


def model_digest(folder: Path) -> str:
    """The same wherever the model is copied, and different for a new revision or a fine-tune."""
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        if path.name in ("config.json", "tokenizer_config.json", "chat_template.jinja"):
            digest.update(path.read_bytes())
        elif path.match("model*.safetensors") or path.match("pytorch_model*.bin"):
            size = path.stat().st_size
            with path.open("rb", buffering=0) as file:
                for sample in range(_WEIGHT_SAMPLES):
                    file.seek(size * sample // _WEIGHT_SAMPLES)
                    digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()
