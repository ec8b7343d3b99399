"""The checks of lesson 15, and the commands that it only prints."""

import json
import re
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest

from shardlab import InputError, cluster, serving
from shardlab.cluster import for_labs
from shardlab.exercises import new_account
from shardlab.exercises.lesson_15_first_day import software
from shardlab.exercises.runners.vllm_calls import Recorder
from shardlab.vllm import releases


def test_which_vllm(tries):
    exercise = tries("which-vllm")
    assert releases.CUDA_13_DRIVER > 550
    assert releases.image().endswith("-cu129")
    exercise.right("C")
    exercise.wrong("a", "Which driver does CUDA 13 need")
    exercise.wrong("b", "uses the node's driver")
    exercise.wrong("d", "never the driver")


@pytest.mark.parametrize("place", ["/tmp/my course/.venv/bin", "/opt/a.b[1]/bin"])
def test_a_login_lacks_only_the_courses_programs(place, tmp_path):
    software.install(tmp_path, Path(place, "vllm"), "python")
    env = {"PATH": f"/tmp/cluster/bin:{place}:/usr/bin:/bin", "BASH_ENV": str(tmp_path / "profile")}
    path = subprocess.check_output(["bash", "-uc", "echo $PATH"], env=env, stdin=subprocess.DEVNULL)
    assert path == b"/tmp/cluster/bin:/usr/bin:/bin\n"


# The lab.

DOWNLOAD = "module load hub-tools\nexport HF_HUB_CACHE=$WORK/models\nhf download $MODEL"
# Another way than the solution's: short options, srun, the image's own command, and a variable.
JOB = """#!/bin/bash
#SBATCH -A b2041 -p accel --gres=gpu:1
module load containers
export HF_HUB_CACHE=$WORK/models HF_HUB_OFFLINE=1 APPTAINER_BIND=$WORK
srun apptainer run --nv $SOFTWARE/vllm-0.32.0.sif $MODEL $FLAGS --uds $(mktemp -d)/a.sock
"""


def with_stand_in(account, root):
    """The account's vLLM becomes a copy of the stand-in, which a container sees too."""
    stand_in = shutil.copy(root / "tests/cluster/stand_in/vllm", account.software / "stand-in")
    account.record = Recorder(account.software / "vllm-0.32.0/bin", str(stand_in))
    return account


@pytest.fixture
def birch(site, unavailable):
    account = new_account(site, "birch")
    if not account.has_containers:
        unavailable("no Apptainer; see make test-tools")
    yield account
    account.reset()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("download", "words"),
    [
        ("hf download $MODEL", "hf: command not found"),
        ("export HF_HOME=$SCRATCH/huggingface", "SCRATCH: unbound variable"),
        ("module load python", "module python is unknown"),
        ("module load hub-tools; hf download $MODEL", r"home now has 2\d\d MB"),
        ("module load hub-tools", r"no weights in \$WORK"),
    ],
)
def test_usual_mistakes_on_the_login_node(download, words, birch, tries, saved):
    tries("first-day", account=birch).wrong((download, saved(JOB)), words)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("-A b2041", "-A proj_117", "Which project"),
        ("-p accel", "", "Which partitions"),
        ("-p accel", "-p devel -t 60", "for ever, with the reason Partition"),
        ("--gres=gpu:1", "", "asks for no GPU"),
        (
            "srun apptainer run --nv $SOFTWARE/vllm-0.32.0.sif",
            "vllm serve",
            "execve.*vllm|vllm: command not found",
        ),
        ("--nv", "", "no GPU in this container"),
        ("HF_HUB_CACHE=$WORK/models", "", "none of the variables of your earlier login"),
        ("HF_HUB_OFFLINE=1", "", "would ask the Hub"),
        ("$MODEL", "$WORK/model", "neither .MODEL nor a folder"),
        ("--uds", "--root-path", "network port"),
    ],
)
def test_usual_mistakes_in_the_job(old, new, words, birch, tries, saved, root):
    lab = tries("first-day", account=with_stand_in(birch, root))
    lab.wrong((DOWNLOAD, saved(JOB.replace(old, new))), words)


@pytest.mark.slow
def test_other_right_ways(birch, tries, saved, root):
    lab = tries("first-day", account=with_stand_in(birch, root))
    lab.not_tried(("\n...\n", saved(JOB)))
    lab.right((DOWNLOAD, saved(JOB)), "from a container on node")
    in_the_container = (
        "module load containers; cd $WORK\n"
        "apptainer exec $SOFTWARE/*.sif hf download $MODEL --local-dir model"
    )
    by_its_folder = JOB.replace("HF_HUB_OFFLINE=1", "").replace("$MODEL", "$WORK/model")
    lab.right((in_the_container, saved(by_its_folder)))


@pytest.mark.full
def test_the_real_vllm_does_not_find_a_folder_that_is_not_bound(birch, tries, saved):
    script = saved(JOB.replace("APPTAINER_BIND=$WORK", ""))
    tries("first-day", account=birch).wrong((DOWNLOAD, script), "Which folders does a container")


@pytest.mark.full
def test_the_checklist_leads_to_an_answer(birch, tries, saved, lesson_cell):
    checklist = lesson_cell(15, "cat <<'CHECKLIST'")
    checklist = checklist.replace("$BIG/vllm.sif", "$SOFTWARE/vllm-0.32.0.sif")
    checklist = checklist.replace("--max-model-len 4096", "$FLAGS")
    values = {"ACCOUNT": "b2041", "PARTITION": "devel", "FOLDER": "$WORK", "MODULE": "containers"}
    for word, value in {**values, "PROGRAM": "apptainer", "MODEL": "$MODEL"}.items():
        checklist = re.sub(rf"\b{word}\b", value, checklist)
    steps = dict(re.findall(r"(?ms)^\[ \] (\d).*?\n(.*?)\n\n", checklist))
    site_file, download, script = (textwrap.dedent(steps[number]) for number in "368")
    download = f"cat > ~/site.sh <<'END'\n{site_file}\nEND\n{download}"
    tries("first-day", account=birch).right((download, saved(script)), "Paris")


@pytest.mark.slow
def test_without_apptainer_the_centre_offers_an_environment(site, tries, saved, root, monkeypatch):
    monkeypatch.setattr(software, "add_image", lambda *arguments: False)
    account = with_stand_in(new_account(site, "birch"), root)
    activate = re.search(r"source \S+", account.guide)[0]
    script = JOB.replace("module load containers", activate)
    script = script.replace("apptainer run --nv $SOFTWARE/vllm-0.32.0.sif", "vllm serve")
    tries("first-day", account=account).right((DOWNLOAD, saved(script)), "from an environment")


@pytest.mark.slow
def test_a_login_has_none_of_the_notebooks_secrets(site, capsys):
    with_token = for_labs.environment(site) | {"HF_TOKEN": "dummy", "MY_KEY": "dummy"}
    own = cluster.Cluster("practice", site.model, site.flags, with_token, site._practice)
    new_account(own, "alder").run("env")
    printed = capsys.readouterr().out
    assert "SCRATCH=" in printed
    assert not re.search("HF_TOKEN|MY_KEY", printed)


def test_without_slurm_the_lab_names_a_way_out(tries, without_slurm, saved):
    lab = tries("first-day", account=new_account(without_slurm, "birch"))
    lab.not_checked((DOWNLOAD, saved(JOB)), "checklist")
    with pytest.raises(InputError, match="alder or birch"):
        new_account(without_slurm, "oak")


# The optional section on a site that forbids SSH to its nodes.


@pytest.fixture
def commands_by_hand(site, root, lesson_cell, unavailable, eventually):
    """The section's two commands, for a job with the stand-in server."""
    if not (site.has_laptop and shutil.which("socat")):
        unavailable("no sshd or no socat; see make test-tools")
    socket = serving.new_socket()
    serve = f"{root}/tests/cluster/stand_in/vllm serve a/b --uds {socket}"
    job = site.submit(["sbatch", "--nodelist=node2", f"--wrap={serve}"])
    eventually(socket.exists)
    section = lesson_cell(15, "with no SSH to the nodes").partition("no SSH to the nodes")[2]
    values = {"USER@LOGIN": "-p 2222 login", "JOBID": job.id, "NODE": "node2", "SOCKET": socket}
    for word, value in values.items():
        section = section.replace(word, str(value))
    yield re.findall(r"(?s)```bash\n(ssh .*?)\n```", section)
    job.cancel()
    shutil.rmtree(socket.parent)


@pytest.mark.slow
def test_a_request_and_a_tunnel_by_hand(commands_by_hand, site, eventually):
    one_request, tunnel = commands_by_hand
    env = for_labs.environment(site)
    text = "a long line " * 500
    Path("request.json").write_text(json.dumps({"messages": [{"role": "user", "content": text}]}))
    assert text in subprocess.check_output(["laptop", "sh", "-c", one_request], env=env, text=True)

    curl = ["laptop", "curl", "-s", "--noproxy", "*", "-m", "20", "-d", "@request.json"]
    curl.append("http://127.0.0.1:8000/v1/chat/completions")
    folder = Path(re.search(r"/tmp/tunnel-\d+", tunnel)[0])
    ssh = for_labs.start_on_laptop(site, ["sh", "-c", tunnel], Path("ssh.log"))
    try:
        eventually((folder / "api.sock").exists)
        assert text in subprocess.check_output(curl, env=env, text=True)
    finally:
        ssh.stop()
    eventually(lambda: not folder.exists())
