"""The optional sections of lesson 16, which Run All passes over."""

import asyncio
import json
import re
import shlex
from pathlib import Path

import httpx2
import lesson_proofs
import nbformat
import numpy as np
import pytest
from openai import AsyncOpenAI, DefaultAsyncHttpxClient
from safetensors.numpy import save_file

from shardlab import hub, serving, settings
from shardlab_dev import running

pytestmark = pytest.mark.full
HIDDEN_SIZE = 576  # of the small model
RANK = 4


@pytest.fixture
def run_section(vllm_installed, tmp_path, monkeypatch):
    """Start a section's server, run its Python, and return that code's variables."""
    monkeypatch.chdir(tmp_path)
    text = "\n".join(cell.source for cell in nbformat.read(running.LESSONS[16], 4).cells)

    async def ask(code, socket):
        transport = httpx2.AsyncHTTPTransport(uds=str(socket))
        http = DefaultAsyncHttpxClient(transport=transport, trust_env=False)
        async with AsyncOpenAI(base_url="http://a/v1", api_key="a", http_client=http) as client:
            variables = {"client": client, "chat": [{"role": "user", "content": "Hello"}]}
            exec(
                f"async def section():\n {code.replace(chr(10), '; ')}; return locals()", variables
            )
            return await variables["section"]()

    def run(title, *flags):
        pattern = rf"(?s)## Optional: {title}.*?```bash\n(.*?)\n```.*?```python\n(.*?)\n```"
        line, code = re.search(pattern, text).groups()
        socket = serving.new_socket()
        line = line.replace("BASE_MODEL", hub.SMALL_MODEL).replace("$SOCKET", str(socket))
        engine = settings.cpu_engine(hub.SMALL_MODEL, "bfloat16", cores=2)
        server = serving.start([*shlex.split(line), *flags], engine.env(), log="vllm.log")
        try:
            server.wait_until_ready()
            return asyncio.run(ask(code, socket))
        finally:
            server.stop()

    return run


def test_a_lora_adapter_changes_the_answer(run_section):
    adapter = Path("ADAPTER_FOLDER")
    adapter.mkdir()
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": RANK, "target_modules": ["o_proj"]}
    (adapter / "adapter_config.json").write_text(json.dumps(config))
    normal = np.random.default_rng(0).standard_normal
    name = "base_model.model.model.layers.0.self_attn.o_proj"
    weights = {
        f"{name}.lora_A.weight": normal((RANK, HIDDEN_SIZE), dtype=np.float32),
        f"{name}.lora_B.weight": 100 * normal((HIDDEN_SIZE, RANK), dtype=np.float32),
    }
    save_file(weights, adapter / "adapter_model.safetensors")
    engine = settings.cpu_engine(hub.SMALL_MODEL, "bfloat16", cores=2)
    reply = run_section("a LoRA adapter", *engine.flags)["reply"]
    assert reply.model == "my-adapter"
    assert not re.search("Hello|Hi|help|assist", reply.choices[0].message.content)


def test_embeddings(run_section):
    vectors = run_section("embeddings", "--gpu-memory-utilization", "0.1")["vectors"]
    assert np.shape(vectors) == (2, 384)
    assert vectors[0] != vectors[1]


def test_the_reasoning_model_replies_as_recorded(vllm_installed, tmp_path):
    path = running.learners_copy(running.LESSONS[16], tmp_path)
    notebook = nbformat.read(path, 4)
    first, with_client, *others = [cell for cell in notebook.cells if cell.cell_type == "code"]
    (reasoning,) = [cell for cell in others if "RUN_REASONING_MODEL" in cell.source]
    reasoning.source = reasoning.source.replace("= False", "= True", 1)
    notebook.cells = [first, with_client, reasoning]
    nbformat.write(notebook, path)

    lesson_proofs.run_cleanly(path)
    text = lesson_proofs.printed(path)
    assert re.search(r"=20: length, [1-9]\d* tokens of thinking, None", text)
    assert re.search(r"=600: stop, \d\d+ tokens of thinking, .*42", text)
    assert re.search(r"=20: stop, 0 tokens of thinking, .*42", text)
