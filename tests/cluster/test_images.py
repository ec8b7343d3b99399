"""The job scripts and the manifests' launcher in real Apptainer."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from shardlab import chat, cluster, hub
from shardlab.diagnosis import explain_text
from shardlab.vllm import releases

pytestmark = pytest.mark.slow

IMPORT_VLLM = ["python3", "-c", "import vllm.entrypoints.cli.serve"]


@pytest.fixture
def in_bash(site_file):
    def run(text, **variables):
        env = os.environ | {"APPTAINER_QUIET": "1"} | variables
        return subprocess.run(["bash"], input=text, env=env, capture_output=True, text=True)

    return run


def fetch_script(site, model="model"):
    return subprocess.check_output(
        ["shardlab", "script", model, "--site", site, "--fetch"], text=True
    )


def in_image(keys, command, *options):
    line = shlex.join(["apptainer", "exec", *options, keys["image"], *command])
    return "\n".join([*keys["setup"], line])


def test_a_broken_torchcodec_stops_vllm_but_not_fetch(cuda_12_image, site_file, in_bash):
    crash = in_bash(in_image(cuda_12_image, IMPORT_VLLM))
    assert crash.returncode == 1
    assert explain_text(crash.stderr)[0].title == "torchcodec cannot load its libraries"

    done = in_bash(fetch_script(site_file(**cuda_12_image)))
    assert done.returncode == 0, done.stderr
    assert "Ready to serve" in done.stdout


@pytest.mark.full
def test_the_manifests_launcher_and_explains_advice_cure_it(cuda_12_image, in_bash):
    launched = [*releases.launcher(releases.image()), *IMPORT_VLLM]
    done = in_bash(in_image(cuda_12_image, launched, f"--bind={Path.cwd()}:/dev/shm"))
    assert done.returncode == 0, done.stderr

    Path("torchcodec.py").write_text("raise ImportError")
    done = in_bash(in_image(cuda_12_image, IMPORT_VLLM, "--env", f"PYTHONPATH={Path.cwd()}"))
    assert done.returncode == 0, done.stderr


@pytest.mark.full
def test_two_nodes_answer_from_an_image_with_a_broken_torchcodec(cuda_12_image, launch):
    _, job = launch(hub.SMALL_MODEL, site=cuda_12_image)
    job.wait_until_ready(poll_s=1)
    conversation = chat.Conversation(job.connect(), max_new_tokens=12, temperature=0)
    assert "Paris" in "".join(conversation.ask("What is the capital of France?"))


def stand_in_image(container, root, python):
    """An image with the stand-in for `vllm`, whose python3 runs shell text for `-c`."""
    Path("bin").mkdir()
    Path("bin/python3").write_text(
        f'#!/bin/sh\nif [ "$1" = -c ]; then {python}; exit; fi\nexec python "$@"\n'
    )
    Path("bin/python3").chmod(0o755)
    folders = f"{shlex.quote(str(Path('bin').absolute()))}:{root / 'tests/cluster/stand_in'}"
    return container(folders)


def test_fetch_refuses_an_image_that_cannot_import_vllm(container, root, site_file, in_bash):
    keys = stand_in_image(container, root, "echo ImportError: libcudart.so.13 >&2; false")
    done = in_bash(fetch_script(site_file(**keys)))
    assert done.returncode == 1
    assert "libcudart" in done.stderr
    assert "vLLM cannot be imported" in done.stderr.splitlines()[-1]


def test_fetching_an_image_and_serving_from_it(launch, site_file, container, root, in_bash):
    keys = stand_in_image(container, root, "echo OSError: no libnvrtc")
    scratch = str(Path("my $cratch").absolute())
    keys |= {"image": "", "image_source": str(container.tree)}
    keys["scratch"] = scratch.replace("$", "\\$")  # a plain dollar sign, and no variable
    for _ in range(2):
        done = in_bash(fetch_script(site_file(**keys)))
        assert done.returncode == 0, done.stderr
    _, job = launch(site=keys)
    job.wait_until_ready(poll_s=0.2)
    head = json.loads(Path("rank0.json").read_text())
    assert head["env"]["APPTAINER_CONTAINER"] == f"{scratch}/tree.sif"
    assert head["env"]["VLLM_CACHE_ROOT"].startswith(scratch)
    assert Path(head["env"]["PYTHONPATH"], "torchcodec.py").exists()
    assert cluster.Job(job.id, job.log, job.env).socket == head["arguments"][-1]


# A container always sees /tmp, where the tests' files are. So these scripts run in a mount
# namespace whose /mnt and /srv, which it does not see, are folders of the test.
def elsewhere(text):
    Path("script.sh").write_text(text)
    mounts = "mkdir -p mnt srv && mount --bind mnt /mnt && mount --bind srv /srv"
    return f"unshare --map-root-user --mount bash -ec '{mounts}; bash script.sh'"


LINKED_MODELS = {
    "links into a cache, through a linked scratch folder": (
        "/mnt/model",
        "mkdir /mnt/model; ln -s /srv/lustre /mnt/scratch\n"
        "ln -s /mnt/scratch/hub/models--a--b/snapshots/main/* /mnt/model",
    ),
    "relative links": ("/mnt/model", "mkdir /mnt/model; ln -sr $repository/blobs/* /mnt/model"),
    "a snapshot": ("/srv/lustre/hub/models--a--b/snapshots/main", ""),
    "a cache with a linked repository": ("a/b", "mkdir /mnt/hub; ln -s $repository /mnt/hub"),
    "a linked cache": ("a/b", "ln -s /srv/lustre/hub /mnt/hub"),
}


@pytest.mark.parametrize(("model", "links"), LINKED_MODELS.values(), ids=LINKED_MODELS)
def test_no_link_of_the_model_dangles_in_the_container(
    container, vllm_installed, site_file, in_bash, model, links
):
    steps = f"""
repository=/srv/lustre/hub/models--a--b
mkdir -p $repository/blobs $repository/snapshots/main
for name in config.json model.safetensors tokenizer.json; do
    echo $name >$repository/blobs/$name
    ln -s ../../blobs/$name $repository/snapshots/main
done
{links}
export HF_HUB_CACHE=/mnt/hub
load_settings {model}; export_environment; check_model; choose_container
trap - EXIT
[[ -d $MODEL ]] || MODEL=$(snapshot_in /mnt/hub main)
"${{container[@]}}" sh -c 'cat "$0"/*' "$MODEL"
"""
    text = cluster.script("model", site_file(**container(vllm_installed)))
    done = in_bash(elsewhere(text.removesuffix('main "$@"\n') + steps))
    assert done.stdout.split() == ["config.json", "model.safetensors", "tokenizer.json"], (
        done.stderr
    )


def test_the_download_in_a_container_gets_a_token_from_scratch(container, root, site_file, in_bash):
    keys = stand_in_image(container, root, "true")
    Path("mnt/hf").mkdir(parents=True)
    Path("mnt/hf/token").write_text("hf_s3cret\n")
    ask = "import huggingface_hub as hub; open('seen', 'w').write(hub.get_token())"
    Path("bin/hf").write_text(f'#!/bin/sh\npython -c "{ask}"\nfalse\n')
    Path("bin/hf").chmod(0o755)
    done = in_bash(elsewhere(fetch_script(site_file(**keys), "a/gated")), HF_HOME="/mnt/hf")
    assert Path("seen").read_text() == "hf_s3cret"
    assert "s3cret" not in done.stdout + done.stderr
