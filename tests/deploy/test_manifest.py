"""`shardlab manifest`, against the published schemas, NVIDIA's CLI reference and vLLM itself."""

import copy
import functools
import json
import shlex

import jsonschema
import kubernetes_validate
import pytest
import yaml

from shardlab import deploy, memory
from shardlab.cli import main
from shardlab.models import built_in
from shardlab.vllm import releases
from shardlab.vllm.releases import RELEASE

SMALL, LARGE = "Llama-3.1-8B", "Llama-3.1-70B"
LWS = {"LWS_LEADER_ADDRESS": "127.0.0.1", "LWS_WORKER_INDEX": "1"}
EVERYTHING = {
    "project": "123",
    "name": "no",
    "pvc": "1e3",
    "secret": "true",
    "node_pool": "a.b/c=1",
}
KUBERNETES = [
    (SMALL, "knative", {"gpu": "L4", "replicas": 4, "max_model_len": 4096}),
    (
        SMALL,
        "knative",
        {"gpu": "MI300X", "replicas": 0, "max_replicas": 3, "public": True, **EVERYTHING},
    ),
    (LARGE, "knative", {"gpu": "L40S", "tp": 2, "pp": 2, "secret": ""}),
    (LARGE, "lws", {"gpu": "A100-40GB", "replicas": 2, **EVERYTHING}),
    (SMALL, "lws", {}),
]
# From the reference pages of `runai inference submit` and `runai inference distributed submit`,
# release 3.0. Each flag that we may use, and whether it takes a value.
RUNAI = dict.fromkeys(
    "-p -e --image --gpu-devices-request --cpu-core-request "  # noqa: SIM905
    "--cpu-memory-request --node-pools --serving-port --existing-pvc --env-secret".split(),
    True,
) | {"--large-shm": False}
STANDARD = RUNAI | dict.fromkeys(
    ("--min-replicas", "--max-replicas", "--metric", "--metric-threshold"), True
)
STANDARD |= {
    "--initialization-timeout-seconds": True,
    "--scale-down-delay-seconds": True,
    "--command": False,
}
DISTRIBUTED = RUNAI | dict.fromkeys(
    ("--replicas", "--workers", "--command", "--arguments", "--worker-arguments"), True
)


def closed(schema):
    """A CRD's schema, changed so that a field it does not name is an error."""
    if isinstance(schema, dict):
        schema = {key: closed(value) for key, value in schema.items()}
        if schema.get("type") == "object" and "properties" in schema:
            schema.setdefault("additionalProperties", False)
    return schema


@functools.cache
def validator(path):
    (version,) = yaml.load(path.read_text(), yaml.CSafeLoader)["spec"]["versions"]
    return jsonschema.Draft4Validator(closed(version["schema"]["openAPIV3Schema"]))


@pytest.fixture
def validate(root):
    folder = root.parent / "shared/data/schemas"
    if not folder.is_dir():
        pytest.skip("the copies of the published schemas are not beside this checkout")
    files = {
        "serving.knative.dev/v1": "service.yaml",
        "leaderworkerset.x-k8s.io/v1": "leaderworkerset*.yaml",
    }
    return lambda document: validator(next(folder.glob(files[document["apiVersion"]]))).validate(
        document
    )


@pytest.mark.parametrize(("model", "kind", "options"), KUBERNETES)
def test_the_published_schemas_accept_it_and_would_notice_a_stray_field(
    model, kind, options, documents, validate
):
    first = documents(model, kind, **options)[0]
    validate(first)
    with pytest.raises(jsonschema.ValidationError, match="readynessProbe"):
        validate(yaml.safe_load(yaml.dump(first).replace("readinessProbe", "readynessProbe")))


@pytest.mark.slow
def test_kubernetes_own_schemas_accept_the_rest(documents):
    group, *others = documents(LARGE, "lws", gpu="A100-40GB", **EVERYTHING)
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        **group["spec"]["leaderWorkerTemplate"]["leaderTemplate"],
    }
    check = functools.partial(kubernetes_validate.validate, desired_version="1.34", strict=True)
    for document in (*others, pod):
        check(document)
    wrong = copy.deepcopy(others[0])
    wrong["spec"]["selectors"] = {}
    with pytest.raises(kubernetes_validate.ValidationError):
        check(wrong)


def parsed(words, known):
    flags, words = {}, list(words)
    while words:
        flag = words.pop(0)
        if flag == "--":
            break
        flags[flag] = words.pop(0) if known[flag] else True
    return flags, words


def test_four_replicas_on_runai(runai_words):
    words = runai_words(
        SMALL, gpu="L4", replicas=4, max_model_len=4096, project="course", node_pool="l4"
    )
    assert words[:3] == ["inference", "submit", "llama-3-1-8b-instruct"]
    flags, command = parsed(words[3:], STANDARD)
    assert [
        flags[name] for name in ("--min-replicas", "--max-replicas", "--gpu-devices-request")
    ] == ["4", "4", "1"]
    assert flags["--serving-port"] == "container=8000,authorization-type=authenticatedUsers"
    assert flags["--env-secret"] == "HF_TOKEN=genericsecret-hf-token,key=HF_TOKEN"
    assert "--metric" not in flags
    assert command[:3] == ["vllm", "serve", "meta-llama/Llama-3.1-8B-Instruct"]


def test_autoscaling_aims_at_what_the_cache_holds(runai_words, documents):
    options = {"gpu": "L4", "max_replicas": 4, "max_model_len": 4096}
    seats = str(int(memory.plan(SMALL, "L4", max_model_len=4096).requests))
    assert parsed(runai_words(SMALL, **options)[3:], STANDARD)[0]["--metric-threshold"] == seats
    (service,) = documents(SMALL, "knative", **options)
    notes = service["spec"]["template"]["metadata"]["annotations"]
    assert [
        notes[f"autoscaling.knative.dev/{key}"] for key in ("min-scale", "max-scale", "target")
    ] == [
        "1",
        "4",
        seats,
    ]


def test_one_model_across_pods_on_runai(runai_words, containers):
    options = {"gpu": "H100", "tp": 4, "pp": 3, "replicas": 2}
    words = runai_words(LARGE, **options)
    assert words[:3] == ["inference", "distributed", "submit"]
    flags, rest = parsed(words[4:], DISTRIBUTED)
    assert (flags["--workers"], flags["--replicas"], flags["--gpu-devices-request"], rest) == (
        "2",
        "2",
        "4",
        [],
    )
    leader, worker = containers(LARGE, "lws", **options)
    assert shlex.split(flags["--arguments"]) == leader["args"]
    assert shlex.split(flags["--worker-arguments"]) == worker["args"]


@pytest.mark.slow
def test_vllm_builds_its_engine_config_from_each_container(containers, expanded, engine_configs):
    cases = [
        *KUBERNETES,
        (
            "Llama-3.1-405B-FP8-dynamic",
            "lws",
            {"gpu": "A100-40GB", "pp": 5, "max_model_len": 32768},
        ),
    ]
    commands = [
        expanded(c["args"], LWS)
        for model, kind, options in cases
        for c in containers(model, kind, **options)
    ]
    expected = [[1, 1, 1], [1, 1, 1], [2, 2, 1], *[[4, 2, 2]] * 2, [1, 1, 1], *[[4, 5, 5]] * 2]
    assert [sizes[:3] for sizes in engine_configs(commands)] == expected


def test_it_is_private_patient_and_holds_no_secret(documents, containers, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_mine")
    assert all(
        "hf_mine" not in deploy.manifest(SMALL, kind).text for kind in ("runai", "knative", "lws")
    )
    assert documents(SMALL, "knative")[0]["metadata"]["labels"] == {
        "networking.knative.dev/visibility": "cluster-local"
    }
    assert "labels" not in documents(SMALL, "knative", public=True)[0]["metadata"]
    group, service, policy = documents(SMALL, "lws", pp=2)
    assert (service["spec"]["type"], policy["kind"]) == ("ClusterIP", "NetworkPolicy")
    assert service["metadata"]["name"] != group["metadata"]["name"], (
        "LeaderWorkerSet makes a service of its own name"
    )
    leader, worker = containers(SMALL, "lws", pp=2)
    assert (
        leader["startupProbe"]["periodSeconds"] * leader["startupProbe"]["failureThreshold"] >= 1800
    )
    assert not [key for key in worker if key.endswith("Probe")], (
        "a headless rank has nothing to ask"
    )


@pytest.mark.parametrize(
    "odd", ["$(HF_TOKEN)", "a'; touch hacked; '", '{"a": [1, "b c"]} #', "{{name}} \\1 é😀"]
)
def test_odd_text_stays_text(odd, containers, runai_words, expanded):
    flags, variables = ["--served-model-name", odd], LWS | {"HF_TOKEN": "leaked"}
    across = parsed(runai_words(SMALL, pp=2, flags=flags)[4:], DISTRIBUTED)[0]["--worker-arguments"]
    in_yaml = containers(SMALL, "lws", pp=2, flags=flags)[1]["args"]
    for words in (runai_words(SMALL, flags=flags), shlex.split(across), in_yaml):
        assert expanded(words, variables)[-2:] == flags


def test_a_fixed_layout_gets_the_longest_context_that_fits():
    written = deploy.manifest(SMALL, "knative", gpu="L4", tp=1)
    assert written.plan.verdict == "fits"
    assert f"--max-model-len is {written.plan.max_model_len}" in written.warnings[0]
    assert (
        memory.plan(SMALL, "L4", tp=1, max_model_len=written.plan.max_model_len + 256).verdict
        != "fits"
    )


def test_pods_alone_mean_a_stage_for_each():
    layout = {"format": "lws", "tp": 8, "pods": 2}
    assert str(deploy.manifest("a/b", **layout)) == str(deploy.manifest("a/b", **layout, pp=2))


def test_a_gpus_memory_without_its_name_changes_nothing_and_gives_a_warning():
    written = deploy.manifest("a/b", format="lws", tp=2, gpu_memory=40)
    assert written.text == deploy.manifest("a/b", format="lws", tp=2).text
    assert "Give --gpu too" in written.warnings[-1]


def test_the_quota_counts_every_gpu_at_the_maximum(capsys):
    command = f"manifest {LARGE} --format runai --gpu H100 --tp 4 --max-replicas 3 --quota"
    assert main([*command.split(), "12"]) == 0
    assert capsys.readouterr().err == ""
    assert main([*command.split(), "11"]) == 0
    assert "12 GPUs is over the quota of 11. Replicas beyond 2" in capsys.readouterr().err
    assert "never become ready" in deploy.manifest(SMALL, "runai", replicas=4, quota=3).warnings[-1]
    assert "Not even one" in deploy.manifest(SMALL, "lws", tp=2, quota=1).warnings[-1]


def test_a_local_folder_is_planned_here_and_looked_for_on_the_pvc(tmp_path, containers):
    folder = tmp_path / "7B_Tuned"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(built_in.CONFIGS["Qwen/Qwen3-8B"]))
    assert (
        containers(folder / "config.json", "knative", gpu="H100")[0]["args"][0]
        == "/models/7B_Tuned"
    )
    assert 'name: "llm-7b-tuned"' in deploy.manifest(folder, "knative").text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--format knative --name My_Model", "lower-case"),
        (f"--format lws --name {'a' * 48}", "up to 47"),
        ("--format lws --name vllm", "VLLM_PORT"),
        ("--format runai --secret hf_s3cret", "never the token"),
        ("--format runai --pvc a,path=/etc", "claim's name"),
        ("--format runai --project a;b", "--project"),
        ("--format lws --node-pool a100", "label"),
        ("--format lws -- --api-key s3cret", "--secret"),
        ("--format lws -- --api-k s3cret", "--secret"),
        ("--format lws -- --hf-tok s3cret", "--secret"),
        ("--format lws -- --gpu L4", "before the two dashes"),
        ("--format lws -- --port=9", "8000"),
        ("--format knativ", "Did you mean knative"),
        ("--format knative --tp 3", "impossible"),
        ("--format knative --tp 8 --pp 2", "--format lws"),
        ("--format lws --tp 16", "--pp"),
        ("--format lws --pp 3 --pods 2", "divided evenly"),
        ("--format lws --max-replicas 2", "not autoscaled"),
        ("--format runai --pp 2 --max-replicas 2", "not autoscaled"),
        ("--format runai --replicas 3 --max-replicas 2", "below"),
        ("--format runai --replicas 0", "--max-replicas"),
        ("--format runai --replicas -1", "from 0"),
        ("--format runai --gpu MI300X", "AMD"),
        ("--format knative --concurrency 8", "--max-replicas"),
        ("--format lws --public", "ingress"),
        ("--format knative --gpu T4 --tp 1", "does not fit"),
        ("--format knative --gpu L4 --tp 1 --max-model-len 128K", "Try --max-model-len"),
        ("--format knative --gpu H100 --quantization nf4", "no bitsandbytes"),
    ],
)
def test_refusals(arguments, cause, capsys):
    assert main(["manifest", SMALL, *arguments.split()]) == 2
    printed, said = capsys.readouterr()
    assert (printed, cause in said, "s3cret" in said, said.count("\n")) == ("", True, False, 1), (
        said
    )


CUDA_12_IMAGE = f"mirror.example.org/{releases.image()}"


def test_the_default_image_starts_as_it_is_and_the_way_out_for_old_drivers_is_named(containers):
    (container,) = containers(SMALL, "knative")
    assert container["image"] == f"vllm/vllm-openai:v{RELEASE}"
    assert container["command"] == ["vllm", "serve"]
    assert f"--image {releases.image()}" in deploy.manifest(SMALL, "knative").text


def test_every_format_starts_a_cuda_12_image_through_the_launcher(containers, runai_words):
    command = [*releases.launcher(CUDA_12_IMAGE), "vllm", "serve"]
    pods = containers(SMALL, "knative", image=CUDA_12_IMAGE)
    pods += containers(SMALL, "lws", image=CUDA_12_IMAGE, pp=2)
    assert [pod["command"] for pod in pods] == [command] * 3
    assert "$(" not in command[2]
    assert "$$" not in command[2]

    words = runai_words(SMALL, image=CUDA_12_IMAGE)
    assert words[words.index("--") + 1 :][: len(command)] == command
    words = runai_words(SMALL, image=CUDA_12_IMAGE, pp=2, pods=2)
    assert shlex.split(words[words.index("--command") + 1]) == command
