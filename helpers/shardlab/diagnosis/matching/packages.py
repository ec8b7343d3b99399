"""The two packages of an error about versions: the one that calls, and the one that is called."""

import re

_CALLER = re.compile(r"(?:site|dist)-packages/(\w+)/")
_NAMED_LIBRARY = re.compile(r"(?:from|AttributeError: module) '(\w{1,40})[\w.]*'")
_CALLED = re.compile(
    r"\b(\w{1,60})(?:\.\w+)?\(\) (?:got|takes|missing) |'(\w{1,60})' object has no"
)

# Python's message names only the class or function, so its package is looked up.
_OWNERS = {
    "bitsandbytes": r"Params4bit|Int8Params|Linear4bit|Linear8bitLt|QuantState|MatmulLtState",
    "peft": r"LoraConfig|LoraModel|Peft\w+",
    "accelerate": r"Accelerator|PartialState|dispatch_model|infer_auto_device_map",
    "huggingface_hub": r"HfApi|HfFileSystem|hf_hub_download|snapshot_download",
    "compressed-tensors": r"Quantization(?:Args|Scheme)|ModelCompressor",
    "flashinfer-python": r"Batch(?:Prefill|Decode|MLA)\w+Wrapper|trtllm_\w+",
    "xgrammar": r"Grammar(?:Compiler|Matcher)|TokenizerInfo",
    "mistral_common": r"Tekkenizer|InstructTokenizer\w*",
    "triton": r"JITFunction|Autotuner|CompiledKernel",
    "transformers": r"PreTrained\w+|Pretrained\w+|GenerationMixin|BitsAndBytesConfig|\w+Cache",
    "torch": r"init_process_group|scaled_dot_product_attention|_scaled_mm",
}
_PIP_NAMES = {"compressed_tensors": "compressed-tensors", "flashinfer": "flashinfer-python"}


def _package_of(frame: str) -> str | None:
    folder = _CALLER.search(frame)
    return _PIP_NAMES.get(folder[1], folder[1]) if folder else None


def _library(message: str) -> str | None:
    named = _NAMED_LIBRARY.search(message)
    if named:
        return _PIP_NAMES.get(named[1], named[1])
    called = _CALLED.search(message)
    if called:
        for package, names in _OWNERS.items():
            if re.fullmatch(names, called[1] or called[2]):
                return package
    return None


def advice_on_versions(frames: list[str]) -> str:
    """For an unknown error that one library raised when another called it."""
    packages = list(filter(None, map(_package_of, frames)))
    callers = [package for package in packages if package != packages[-1]]
    # Every error of a model passes through torch, so that says nothing about versions.
    if not callers or "torch" in (callers[-1], packages[-1]) or packages[-1] not in _OWNERS:
        return ""
    caller, library = callers[-1], packages[-1]
    return (
        f"{caller} called {library}, which raised it, so their versions may not belong together: "
        f"upgrade {caller}, or install the older {library} that it was written for."
    )


def packages_in(message: str, last_frame: str) -> dict[str, str]:
    """`library` and `caller`, as far as the message and its traceback show two packages."""
    library = _library(message)
    caller = _package_of(last_frame)
    if library is None or caller == library:
        return {}
    return {"library": library, "caller": caller} if caller else {"library": library}
