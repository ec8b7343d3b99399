"""Each recipe, pasted into an empty file and run where our package cannot be imported."""

import json
import os
import re
import shlex
import subprocess
import uuid
from pathlib import Path

import nbformat
import pytest

from shardlab import chat, cluster, hub, serving, settings
from shardlab.vllm import engine_options
from shardlab_dev import running

pytestmark = pytest.mark.full
RECIPE_TIMEOUT_S = 900
SHOWN_CHARACTERS = 3000  # of a failed recipe's output
# What each recipe prints, by lesson. A recipe that needs preparation has a test of its own.
EXPECTED = {
    "00": "snapshots",
    "01": "GiB spare",
    "02": "GiB on",
    "03": "Rome",
    "04": "ms a token",
    "05": "Paris",
    "06": "Paris",
    "07": "SmolLM2-135M-Instruct",
    "08": "3 messages. b",
    "09": "tokens from replica 1",
    "10": "2:ValueError: the cause",
    "11": "all 3 answers; 2 are new",
    "12": "Loading weights took",
    "13": "GPU-hours",
    "14": "P99 TPOT",
    "15": "[ ] Stop:    scancel JOBID",
    "16": "has 3 rows",
    "17": "vllm serve my-model-W4A16",
}
NEED_PREPARATION = ("07", "08", "10", "11", "12", "14", "16", "17")
SELF_CONTAINED = [
    lesson.name[:2] for lesson in running.LESSONS if lesson.name[:2] not in NEED_PREPARATION
]


@pytest.fixture
def run_recipe(tmp_path, monkeypatch, vllm_installed, eventually):
    """Work in an empty folder. Gives the function that runs a recipe there and checks it."""
    monkeypatch.chdir(tmp_path)

    def run(number, *, prefix=(), arguments=(), first_on_path=()):
        (lesson,) = [lesson for lesson in running.LESSONS if lesson.name.startswith(number)]
        source = nbformat.read(lesson, 4).cells[-1].source
        Path("recipe.py").write_text(source)
        Path("shardlab.py").write_text("raise ImportError('a recipe must not need the package')")
        interpreter = "bash" if source.startswith("#!") else "python"
        folders = [*first_on_path, vllm_installed, os.environ["PATH"]]
        mark = uuid.uuid4().hex
        variables = {
            "PATH": os.pathsep.join(map(str, folders)),
            "PYTHONPATH": str(tmp_path),
            "VLLM_HOST_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
            "SPT_NOENV": "1",
            running.MARK: mark,
        }
        done = subprocess.run(
            [*prefix, interpreter, "recipe.py", *arguments],
            env=os.environ | variables,
            input="a\nb\nonly think\n\n",
            capture_output=True,
            text=True,
            timeout=RECIPE_TIMEOUT_S,
        )
        output = done.stdout[-SHOWN_CHARACTERS:] + done.stderr[-SHOWN_CHARACTERS:]
        assert done.returncode == 0, output
        assert EXPECTED[number] in done.stdout
        eventually(lambda: not running.marked(mark))
        return done.stdout

    return run


@pytest.fixture
def open_tunnel(run_recipe, practice_env, root, eventually):
    """A job with the stand-in server, and its tunnel to port 8000 of the pretend laptop."""
    stand_in = shlex.quote(str(root / "tests/cluster/stand_in"))
    setup = [f"export PATH={stand_in}:$PATH"]
    Path("site.toml").write_text(f'based_on = "practice"\nsetup = {json.dumps(setup)}\n')
    Path("model").mkdir()
    for name in ("config.json", "model.safetensors", "tokenizer.json"):
        Path("model", name).write_text("{}")
    Path("job.sbatch").write_text(cluster.script("model", "site.toml"))
    job = cluster.Cluster("slurm", "", [], practice_env).submit(["sbatch", "job.sbatch"])
    job.wait_until_ready(poll_s=0.2)
    tunnel = serving.start(["laptop", "sh", "-c", job.tunnel], practice_env, log="ssh.log")
    list_ports = ["laptop", "ss", "-ltn"]
    try:
        eventually(lambda: b":8000" in subprocess.check_output(list_ports, env=practice_env))
        yield
    finally:
        tunnel.stop()
        job.cancel()


@pytest.mark.parametrize("number", SELF_CONTAINED)
def test_a_recipe_that_needs_no_preparation(number, run_recipe):
    run_recipe(number)


def test_the_recipe_that_serves_on_two_nodes(run_recipe, practice_env, root, eventually):
    """As its first lines say: submit it, wait for that text, and use the line that it prints."""
    env = practice_env | {"FLAGS": " ".join(engine_options.cpu_options().flags())}
    submit = ["sbatch", "--parsable", root / "slurm/short.sbatch"]
    job_id = subprocess.check_output(submit, env=env, text=True).strip()
    log = Path(f"serve-{job_id}.log")
    try:
        eventually(lambda: serving.log_lines(log, "Application startup complete"), RECIPE_TIMEOUT_S)
        ask = serving.log_lines(log, "^Ask it: ")[0].removeprefix("Ask it: ")
        assert EXPECTED["07"] in subprocess.check_output(ask, shell=True, env=env, text=True)
    finally:
        subprocess.run(["scancel", job_id], env=env, check=True)
    folder = Path(re.search(r"/tmp/vllm\.\w+", ask)[0])
    eventually(lambda: not folder.exists())


def test_the_recipe_that_chats_from_a_laptop(run_recipe, practice, open_tunnel):
    printed = run_recipe("08", prefix=["laptop"], first_on_path=[practice.commands])
    assert "(thinking) Let me see.\n(Cut short." in printed


def test_the_recipe_that_finds_the_first_error(run_recipe):
    log = "WARNING OSError: harmless\nValueError: the cause\nRuntimeError: a symptom\n"
    Path("a.log").write_text(log)
    run_recipe("10", arguments=["a.log"])


def test_the_recipe_that_resumes_a_killed_batch(run_recipe):
    prompt = '{"prompt": "Is Paris the capital of France? Yes or No?"}'
    Path("prompts.jsonl").write_text(f"{prompt}\n{prompt}\n{prompt}\n")
    Path("answers.jsonl").write_text('{"response": "earlier"}\n{"resp')
    run_recipe("11")
    lines = Path("answers.jsonl").read_text().splitlines()
    answers = [json.loads(line)["response"] for line in lines]
    assert answers == ["earlier", "Yes", "Yes"]
    assert sum(json.loads(lines[1])["probabilities"].values()) == pytest.approx(1)


def test_the_recipe_that_spreads_experts_over_two_nodes(run_recipe, practice_env, eventually):
    """The replicas form one group of experts, and load. vLLM on a CPU can go no further."""
    Path("job.sbatch").write_text(nbformat.read(running.LESSONS[12], 4).cells[-1].source)
    flags = " ".join(engine_options.cpu_options("bfloat16").flags())
    env = practice_env | {"MODEL": hub.EXPERT_MODEL, "TP": "1", "FLAGS": flags}
    small = ["--gpus-per-node=1", "--cpus-per-task=8", "--mem=32G", "--time=15"]
    submit = ["sbatch", "--parsable", *small, "job.sbatch"]
    job_id = subprocess.check_output(submit, env=env, text=True).strip()
    log = Path(f"serve-{job_id}.log")
    try:
        eventually(lambda: len(serving.log_lines(log, EXPECTED["12"])) == 2, RECIPE_TIMEOUT_S)
        assert serving.log_lines(log, "^0: .*DP rank 0, .* EP rank 0")
        assert serving.log_lines(log, "^1: .*DP rank 1, .* EP rank 1")
    finally:
        subprocess.run(["scancel", job_id], env=env, check=True)


def test_the_recipe_that_measures_a_server(run_recipe, monkeypatch):
    flags = " ".join(engine_options.cpu_options("float32").flags())
    small = {"MODEL": hub.SPLIT_MODEL, "FLAGS": flags, "OUTPUT": "8", "USERS": "2"}
    for name, value in small.items():
        monkeypatch.setenv(name, value)
    run_recipe("14")
    assert serving.log_lines(Path("bench-2.log"), r"^Successful requests: +10\b")


def test_that_recipe_measures_a_running_server_and_leaves_it_running(run_recipe, monkeypatch):
    engine = settings.cpu_engine(hub.SPLIT_MODEL, "float32", cores=2)
    command = ["vllm", "serve", engine.model, "--uds", serving.new_socket(), *engine.flags]
    server = serving.start(command, engine.env(), log="running.log")
    try:
        server.wait_until_ready()
        for name, value in {"SOCKET": str(server.socket), "OUTPUT": "8", "USERS": "2"}.items():
            monkeypatch.setenv(name, value)
        run_recipe("14")
        assert serving.log_lines(Path("bench-2.log"), r"^Successful requests: +10\b")
        assert not Path("server.log").exists()
        assert server.running
        assert server.socket.exists()
    finally:
        server.stop()


def test_the_recipe_that_extracts_json_continues_after_a_kill(run_recipe, monkeypatch):
    too_long = "word " * 2000
    Path("tickets.csv").write_text(f"\ufeffid,text\n7,No disk space\n8,{too_long}\n9,Zoë's login\n")
    Path("answers.jsonl.saved").write_text('{"half a li')
    monkeypatch.setenv("FLAGS", " ".join(engine_options.cpu_options("float32").flags()))
    run_recipe("16")
    rows = [json.loads(line) for line in Path("answers.jsonl").read_text().splitlines()]
    assert [row["id"] for row in rows] == ["7", "8", "9"]
    assert set(rows[0]) == {"id", "topic", "quote"}
    assert "context length" in rows[1]["error"]
    assert json.loads(Path("answers.jsonl.record").read_text())["model"] == hub.SMALL_MODEL


def test_the_recipe_that_quantizes_makes_a_checkpoint_for_vllm(run_recipe, root, unavailable):
    environment = root / ".tools/llm-compressor/bin"
    if not environment.exists():
        unavailable("no llm-compressor; see make test-full")
    Path("samples.txt").write_text("Paris is the capital of France.\n\nHow do I log in?\n" * 4)
    run_recipe("17", first_on_path=[environment])

    engine = settings.cpu_engine("my-model-W4A16", "bfloat16", cores=2)
    command = ["vllm", "serve", engine.model, "--uds", serving.new_socket(), *engine.flags]
    server = serving.start(command, engine.env(), log="quantized.log")
    try:
        server.wait_until_ready()
        conversation = chat.Conversation(server.socket, max_new_tokens=12, temperature=0)
        assert "Paris" in "".join(conversation.ask("What is the capital of France?"))
    finally:
        server.stop()
