"""`serve`, `status` and `stop`; and who can reach the server, by which way."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from shardlab import cluster, serving
from shardlab.cluster import job_progress
from shardlab.cluster.practice import detached

pytestmark = pytest.mark.slow
OLDER_COPY = "2eace0f"
CURL = ["curl", "-sS", "--noproxy", "*", "--max-time", "20"]
PATHS = [
    "/v1/models",
    "/invocations",
    "/tokenize",
    "/metrics",
    "/health",
    "/docs",
    "//v1/../v1/models",
]
SHARE_TUNNEL = r"ssh -N -p 2222 -L 127.0.0.1:8000:node1:\d+ USER@login"


@pytest.fixture
def shardlab(site_file, tmp_path, monkeypatch, practice):
    """Runs the command in a new process each time. `serve` starts a practice cluster of its own."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))

    def run(*arguments, typed="", **variables):
        command = ["shardlab", *arguments]
        done = subprocess.run(
            command, input=typed, capture_output=True, text=True, env=os.environ | variables
        )
        return done.returncode, done.stdout + done.stderr

    yield run
    detached.stop()


def test_a_server_from_start_to_stop_also_from_inside_a_job(shardlab, site_file):
    hub_job = {
        "JOB_ID": "7",
        "MEM_PER_CPU": "100",
        "CPU_BIND": "mask_cpu:0x100",
        "EXPORT_ENV": "NONE",
    }
    inside = {f"SLURM_{name}": value for name, value in hub_job.items()}
    status, output = shardlab(
        "serve", "model", "--site", site_file(), "--nodes=2", STAND_IN="slow", **inside
    )
    assert status == 0, output
    assert re.search("(?s)2 nodes x 1 GPU.*loading the model.*ready on node1.*ssh ", output)
    assert re.search(
        r"(?s)ready on node1.*left 1\d:.*On your laptop: \S*laptop ssh", shardlab("status")[1]
    )
    chat = shardlab("chat", typed="a\nb\x1b[2J\n", **inside)
    assert chat == (0, "1 messages. a\n3 messages. b[2J\n")

    long = "é" * 100_000
    Path("in.txt").write_text("".join(f"{row} {long}\n" for row in range(20)))
    assert shardlab("batch", "in.txt", "out.jsonl", "--server", "job")[0] == 0
    lines = Path("out.jsonl").read_text().splitlines()
    responses = [json.loads(line)["response"] for line in lines]
    assert responses == [f"1 messages. {row} {long}" for row in range(20)]

    first = cluster.find().id
    assert shardlab("serve", "model", "--site", site_file(sbatch=["--hold"]), "--no-wait")[0] == 0
    assert "queued (JobHeldUser): held" in shardlab("status")[1]
    assert shardlab("stop")[0] == shardlab("stop", "1")[0] == 2
    assert shardlab("stop", first)[0] == shardlab("stop")[0] == 0
    assert "no server running" in shardlab("status")[1]


def test_a_failure_is_explained_then_and_later(shardlab, site_file):
    status, output = shardlab("serve", "model", "--site", site_file(), STAND_IN="rank0-fails")
    assert status == 1
    assert "the real cause" in output
    assert "the real cause" in shardlab("status")[1]
    status, output = shardlab("serve", "a/b", "--site", site_file())
    assert status == 2
    assert "--fetch" in output
    assert "Submitted" not in output


def test_a_draft_from_sinfo_is_a_site_that_works(practice_env, site_file):
    draft = subprocess.run(
        ["shardlab", "site", "--draft"],
        env=practice_env,
        capture_output=True,
        text=True,
        check=True,
    )
    Path("mine.toml").write_text(draft.stdout)
    text = cluster.script("model", "mine.toml", nodes=2)
    assert "--gpus-per-node=4\n#SBATCH --cpus-per-task=32" in text
    subprocess.run(["sbatch", "--test-only"], input=text.encode(), env=practice_env, check=True)


@pytest.mark.parametrize(
    ("node_ssh_port", "options", "to_the_node"),
    [(22, None, True), (0, None, False), (22, ["--through-slurm", "--port=8123"], False)],
    ids=["ssh", "slurm, by the site file", "slurm, asked for later"],
)
def test_the_printed_tunnel_works_when_pasted(
    launch, practice, unavailable, eventually, node_ssh_port, options, to_the_node
):
    if not (practice.commands / "laptop").exists():
        unavailable("no sshd")
    site, job = launch(site={"node_ssh_port": node_ssh_port})
    job.wait_until_ready(poll_s=0.2)
    line = job.tunnel
    port = 8000
    if options:
        line = site.run(["shardlab", "tunnel", *options])
        port = 8123
    assert ("@node1" in line) == to_the_node
    assert "2222" in line

    tunnel = serving.start(["laptop", "sh", "-c", line], job.env, log="ssh.log")
    ask = ["laptop", *CURL, f"http://127.0.0.1:{port}/v1/completions", "-d", "{}"]

    def answers():
        return subprocess.run(ask, env=job.env, capture_output=True).stdout == b"hello"

    try:
        eventually(lambda: answers() or not tunnel.running)
        assert tunnel.running, tunnel.log.read_text()
    finally:
        tunnel.stop()
    eventually(lambda: not list(Path("/tmp").glob(f"vllm-{job.id}.*.login")))


def test_with_a_private_tmp_the_printed_tunnel_goes_through_slurm(shardlab, site_file, eventually):
    assert shardlab("practice", "start", "--private-tmp")[0] == 0
    status, output = shardlab("serve", "model", "--site", site_file())
    assert status == 0, output
    job = cluster.find()
    assert not Path(job.socket).exists()
    ssh = ["laptop", "ssh", "-J", "login:2222", "node1"]
    assert subprocess.run([*ssh, "test", "-d", "/tmp"], env=job.env).returncode == 0
    assert subprocess.run([*ssh, "test", "-e", job.socket], env=job.env).returncode == 1

    printed = re.search("On your laptop: (.*)", job.log.read_text())[1]
    assert shlex.split(printed)[:-1] == shlex.split(job.tunnel)[:-1]
    tunnel = serving.start(["laptop", "sh", "-c", printed], job.env, log="ssh.log")
    ask = ["laptop", *CURL, "http://127.0.0.1:8000/v1/completions", "-d", "{}"]
    try:
        eventually(lambda: subprocess.run(ask, env=job.env, capture_output=True).stdout == b"hello")
    finally:
        tunnel.stop()
    assert shardlab("chat", typed="a\n") == (0, "1 messages. a\n")


def test_a_server_of_a_learners_older_script_is_found_reached_and_shared(
    sbatch, root, tmp_path, eventually, unavailable
):
    show = ["git", "show", f"{OLDER_COPY}:slurm/serve.sbatch"]
    older = subprocess.run(show, cwd=root, capture_output=True, text=True)
    if older.returncode:
        unavailable(f"this needs a checkout whose history has commit {OLDER_COPY}")
    stand_in = f"    export PATH={shlex.quote(str(root / 'tests/cluster/stand_in'))}:$PATH\n"
    text = older.stdout.replace("    :\n", stand_in, 1)
    site, job = sbatch(text, arguments=["model"], XDG_STATE_HOME=str(tmp_path))
    job.wait_until_ready(poll_s=0.2)
    printed = re.search("On your laptop: (.*)", job.log.read_text())[1]

    assert "ready on node1\n  serving model on node1\n" in site.run(["shardlab", "status"])
    assert site.run(["shardlab", "tunnel"]).strip() == printed
    assert site.run(["sh", "-c", "echo hi | shardlab chat"]) == "1 messages. hi\n"
    share = serving.start(["shardlab", "share"], job.env, log="share.log")
    try:
        eventually(lambda: serving.log_lines(share.log, SHARE_TUNNEL) or not share.running)
        assert share.running, share.log.read_text()
    finally:
        share.stop()
    job.cancel()
    assert job_progress.ending(job.log).startswith("STOPPED: the job was cancelled.")


def as_another_user(job, command, typed=""):
    """What `command` prints when the user nobody runs it on the job's first node."""
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    done = subprocess.run(
        [*job.on_head, *nobody, *command], env=job.env, input=typed, capture_output=True, text=True
    )
    return done.stdout


def statuses_for_another_user(job, url, authorization):
    """The HTTP status of each of PATHS."""
    curl = [*CURL, "--path-as-is", "-H", "@-", "-w", r"%{http_code}\n"]
    for path in PATHS:
        curl += ["-o", "/dev/null", url + path]
    return as_another_user(job, curl, typed=f"Authorization: {authorization}").split()


def test_another_user_gets_in_only_with_the_key_of_a_share(
    launch, tmp_path, unavailable, eventually
):
    if os.geteuid():
        unavailable("only root can act as another user")
    site, job = launch(variables={"XDG_STATE_HOME": str(tmp_path)})
    job.wait_until_ready(poll_s=0.2)

    assert as_another_user(job, ["id", "-u"]) == "65534\n"
    for socket in (job.socket, str(job.connect())):
        ask = [*CURL, "--unix-socket", socket, "http://localhost/hello"]
        assert site.run([*job.on_head, *ask]) == "hello"
        assert as_another_user(job, ask) == ""

    share = serving.start(["shardlab", "share"], job.env, log="share.log")
    (shared_at,) = eventually(lambda: serving.log_lines(share.log, "Shared at"))
    url = shared_at.split()[-1].removesuffix("/v1")
    (key_file,) = tmp_path.glob("shardlab/*.key")
    key = key_file.read_text().strip()
    for wrong in ("", f"Bearer {key[:-1]}", "Basic !"):
        assert statuses_for_another_user(job, url, wrong) == ["401"] * len(PATHS)
    assert statuses_for_another_user(job, url, f"Bearer {key}") == ["200"] * len(PATHS)

    chat = f"echo hi | VLLM_API_KEY=$(cat {key_file}) shardlab chat --server {url}"
    assert site.run([*job.on_head, "sh", "-c", chat]) == "1 messages. hi\n"
    assert re.search(SHARE_TUNNEL, share.log.read_text())
    assert key not in share.log.read_text() + job.log.read_text()
    assert key_file.stat().st_mode & 0o777 == 0o600

    share.stop()
    assert not key_file.exists()
    eventually(lambda: statuses_for_another_user(job, url, "")[0] == "000")
