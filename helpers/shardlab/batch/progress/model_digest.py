"""Identifying a model by its files, in a way that a later run can compare."""

import hashlib
from pathlib import Path

# The digest of a weights file comes from this many evenly spaced samples. Changing either number
# would stop every stored progress folder from resuming.
SAMPLES = 64
SAMPLE_BYTES = 1024


def of(folder: Path) -> str:
    """The same wherever the model is copied, and different for a new revision or a fine-tune."""
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        if path.name in ("config.json", "tokenizer_config.json", "chat_template.jinja"):
            digest.update(path.read_bytes())
        elif path.match("model*.safetensors") or path.match("pytorch_model*.bin"):
            size = path.stat().st_size
            with path.open("rb", buffering=0) as file:
                for sample in range(SAMPLES):
                    file.seek(size * sample // SAMPLES)
                    digest.update(file.read(SAMPLE_BYTES))
    return digest.hexdigest()
