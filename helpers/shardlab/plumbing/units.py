"""Sizes in bytes, and how a number is written with its unit."""

MIB = 2**20
GIB = 2**30
DTYPE_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2}


def with_unit(number: int | str, plural: str) -> str:
    """Such as "4 GPUs" or "1 GPU". Give a fraction as text, already rounded."""
    unit = plural.removesuffix("s") if str(number) == "1" else plural
    return f"{number} {unit}"
