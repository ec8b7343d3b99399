"""Finding and reading site files."""

import re
from pathlib import Path

import pytest

from shardlab import InputError, cluster, memory, sites
from shardlab.cli import main
from shardlab.cluster.launch import prepare
from shardlab.sites import overrides, time_limits
from shardlab.sites.keys import KEYS, Site


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    sites.own_folder().mkdir(parents=True)
    return sites.own_folder()


def test_the_generic_file_shows_every_key():
    shown = re.findall(r"(?m)^(?:# )?(\w+) = ", sites.find("generic").read_text())
    assert set(shown) == set(KEYS)


def test_a_file_of_that_name_comes_before_an_alias(own_folder):
    assert sites.load("JUWELS-Booster").partition == "booster"
    own = own_folder / "juwels-booster.toml"
    own.write_text('partition = "mine"')
    assert sites.load("juwels-booster").partition == "mine"
    assert sites.load("juwels").partition == "booster"
    own.write_text('based_on = "juwels-booster"\naccount = "a"')
    assert sites.load("juwels-booster").sbatch_options == ["--account=a", "--partition=booster"]


def test_practice_is_a_key_and_not_a_name(own_folder):
    Path("class.toml").write_text('based_on = "practice"')
    assert "It costs nothing" in cluster.script("a/b", "class.toml", nodes=1)
    (own_folder / "practice.toml").write_text('account = "real"')
    assert not sites.load("practice").practice
    assert "At most 4 GPU-hours" in cluster.script("a/b", "practice", nodes=1)


def test_the_chosen_site_is_the_named_one_or_the_environments_or_generic(monkeypatch):
    monkeypatch.delenv("SHARDLAB_SITE", raising=False)
    assert sites.chosen().name == "generic"
    monkeypatch.setenv("SHARDLAB_SITE", "lumi")
    assert sites.chosen().name == "lumi"
    assert sites.chosen("snellius").name == "snellius"


def test_an_option_that_changes_the_runtime_changes_its_flags_and_image():
    site = overrides.with_options(
        sites.load("perlmutter"), {"runtime": "apptainer", "image": "a.sif"}
    )
    assert (site.runtime_flags, site.image) == (("--nv",), str(Path("a.sif").absolute()))
    site = overrides.with_options(sites.load("meluxina"), {"runtime": "shifter", "image": "a/b:1"})
    assert (site.runtime_flags, site.image) == ((), "a/b:1")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"gpu": "a100 40g"}, (30, "SBUs", 128)),
        ({"gpu": "H100"}, (None, "GPU-hours", 1)),
        ({"gpu": "H100", "gpu_memory": 93, "billing_rate": 192}, (93, "SBUs", 192)),
    ],
)
def test_another_gpu_keeps_neither_the_memory_nor_the_price(changes, expected):
    Path("base.toml").write_text('based_on = "snellius"\ngpu_memory = 30')
    lines = [f"{key} = {value!r}" for key, value in changes.items()]
    Path("own.toml").write_text("\n".join(['based_on = "base.toml"', *lines]))
    for site in (sites.load("own.toml"), overrides.with_options(sites.load("base.toml"), changes)):
        assert (site.gpu_memory, site.billing_unit, site.billing_rate) == expected


@pytest.mark.parametrize(
    ("base", "changes", "gpu", "rate"),
    [
        ("snellius", {"partition": "gpu_h100"}, "", 1),
        ("snellius", {"partition": "gpu_a100,gpu_h100"}, "", 1),
        ("snellius", {"sbatch": ["--partition=gpu_h100"]}, "", 1),
        ("snellius", {"partition": "gpu_h100", "gpu": "H100"}, "H100", 1),
        ("snellius", {"partition": "gpu_a100"}, "A100-40GB", 128),
        ("snellius", {"partition": "short", "gpu": "A100-40GB"}, "A100-40GB", 128),
        ("snellius", {"partition": "short", "same_gpu_partitions": ["short"]}, "A100-40GB", 128),
        ("lumi", {"partition": "small-g,dev-g"}, "MI250X-GCD", 0.5),
        ("juwels", {"partition": "develbooster"}, "A100-40GB", 12),
        ("isambard", {"partition": "workq"}, "GH200", 0.25),  # its file names no partition
    ],
)
def test_a_partition_keeps_the_gpu_only_if_it_is_known_to_have_it(base, changes, gpu, rate):
    lines = [f"{key} = {value!r}" for key, value in changes.items()]
    Path("own.toml").write_text("\n".join([f'based_on = "{base}"', *lines]))
    for site in (sites.load("own.toml"), overrides.with_options(sites.load(base), changes)):
        assert (site.gpu, site.billing_rate) == (gpu, rate)


def test_the_way_back_to_the_sites_own_partition_keeps_the_gpu():
    Path("own.toml").write_text('based_on = "lumi"\npartition = "dev-g"')
    assert overrides.with_options(sites.load("own.toml"), {"partition": "standard-g"}).gpu


def test_a_job_in_another_partition_says_that_it_is_not_planned():
    launch = prepare("Qwen3-8B", "snellius", partition="gpu_h100")
    assert "no GPU for the partition gpu_h100. Give --gpu" in launch.doubts
    assert "A100" not in str(launch)
    Path("own.toml").write_text('based_on = "snellius"\npartition = "gpu_h100"')
    with pytest.raises(InputError, match="no GPU for the partition gpu_h100"):
        memory.plan("Qwen3-8B", site="own.toml")


def test_a_site_describes_its_network():
    assert (Site().network_gbit, Site().rdma) == (0, True)
    Path("own.toml").write_text('based_on = "lumi"\nnetwork_gbit = 25\nrdma = false')
    site = sites.load("own.toml")
    assert (site.network_gbit, site.rdma) == (25, False)


def test_a_shared_folder_with_a_variable_that_is_not_set_is_refused():
    assert overrides.shared_models(Site()) is None
    with pytest.raises(InputError, match=r"has \$not_set, which is not set here"):
        overrides.shared_models(Site(models="$not_set/models"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_file_in_each_encoding(encoding):
    Path("site.toml").write_bytes('scratch = "/données/équipe"\r\n'.encode(encoding))
    assert sites.load("site.toml").scratch == "/données/équipe"


def test_an_empty_file_has_the_defaults():
    Path("site.toml").touch()
    assert sites.load("site.toml") == Site(name="site")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('partiton = "gpu"', "Did you mean partition"),
        ("time = 01:00:00", "text in quotes"),
        ('time = "soon"', "not a valid time limit"),
        ("partition = gpu", "not valid TOML"),
        ('qos = "a\\ntouch hacked"', "cannot be"),
        ("gpus_per_node = 0", "from 1"),
        ('runtime = "docker"', "one of venv"),
        ('gpu = "A1000"', "Unknown GPU"),
        ('gpu = "L4"\ngpu_memory = "20 GB"', "gpu_memory must be a number"),
        ("gpu_memory = 20", "the key gpu"),
        ("billing_rate = inf", "above 0"),
        ("billing_rate = true", "must be a number"),
        ('billing_unit = "a\\ntouch hacked"', "cannot be"),
        ('fetch_job = "-p cpu"', "--name=value"),
        ("poll_s = 0", "from 1"),
        ('runtime_flags = ["--bind=$(site-bind)"]', "Run it in setup"),
        ('runtime_flags = ["--bind", "`site-bind`"]', "Run it in setup"),
        ('vllm_flags = ["--seed", "$(date +%s)"]', "write $VALUE in the flag"),
        ("network_gbit = -1", "above 0"),
        ("network_gbit = nan", "above 0"),
        ('network_gbit = "25G"', "must be a number"),
        ('rdma = "no"', "true or false"),
        ('based_on = "site.toml"', "circle"),
        ('name = "mine"', "no key 'name'"),
        ("gpus_per_node = true", "a whole number, not True"),
        ('practice = "yes"', "true or false"),
        ("setup = [1]", "a list of texts"),
        ('sbatch = "-N 2"', "--name=value"),
        ('login = "me@host"', "only the host's name"),
        ('scratch = "/s/{user}"', "has {user}. Only {account}"),
        ('scratch = "${SCRATCH%/}/a"', "has ${SCRATCH%/}. Only"),
        ('venv = "${A:-${B:-/c}}"', "are filled in"),
        ('models = "${SCRATCH/a"', "are filled in"),
        ('setup = ["true", "if true; then", "true"]', "from this line on: 'if true; then'"),
        ('on_each_node = ["true &&"]', "on_each_node is not valid bash"),
    ],
)
def test_a_faulty_site_file(content, cause, capsys):
    Path("site.toml").write_text(content)
    assert main(["script", "Qwen3-8B", "--site", "site.toml"]) == 2
    assert cause in capsys.readouterr().err


def test_slurms_forms_of_time():
    forms = {"90": 90, "1:30": 1.5, "1:30:00": 90, "1-2": 1560, "1-0:30": 1470, "1-0:0:30": 1440.5}
    assert {form: time_limits.minutes(form) for form in forms} == pytest.approx(forms)


@pytest.mark.parametrize(
    ("site", "runtime"),
    [("generic", "apptainer"), ("leonardo", "singularity"), ("perlmutter", "shifter")],
)
def test_an_image_replaces_the_environment_of_the_base(site, runtime):
    Path("base.toml").write_text(f'based_on = "{site}"\nvenv = "/opt/env"')
    Path("own.toml").write_text('based_on = "base.toml"\nimage = "/opt/vllm.sif"')
    assert sites.load("own.toml").runtime == runtime
    Path("own.toml").write_text(Path("own.toml").read_text() + '\nruntime = "venv"')
    assert sites.load("own.toml").runtime == "venv"
