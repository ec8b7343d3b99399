"""Two invented computing centres, and the page that each gives to a new user."""

from dataclasses import dataclass

from shardlab.vllm.releases import RELEASE

HOME_QUOTA_MB = 100
ENVIRONMENT = f"vllm-{RELEASE}"
IMAGE = f"{ENVIRONMENT}.sif"


@dataclass(frozen=True)
class Centre:
    name: str
    account: str
    partitions: dict[str, str]  # each with its time limit, the one for trials first
    scratch_variable: str
    python_module: str
    container_module: str

    def guide(self, has_containers: bool) -> str:
        trials, long_jobs = self.partitions
        if has_containers:
            vllm = (
                f"The image $SOFTWARE/{IMAGE} suits our driver. To run it,\n"
                f"           load the module {self.container_module}. A container sees your home,\n"
                "           /tmp and the current folder, and no other folder."
            )
        else:
            vllm = (
                "We have no containers. This environment suits our driver:\n"
                f"           source $SOFTWARE/{ENVIRONMENT}/bin/activate"
            )
        return f"""{self.name.upper()} COMPUTING CENTRE (invented): first steps

Jobs       Every job must name a project and a partition. Your project is {self.account}.
           Use {trials} for trials and {long_jobs} for long jobs. A node has 4 GPUs.
Storage    Your home holds {HOME_QUOTA_MB} MB; see `quota`. ${self.scratch_variable} is large, \
and all nodes see it.
Network    Only the login node has internet. You may download there.
Software   `module avail` lists it. The module {self.python_module} has the command hf.
vLLM       {vllm}"""


CENTRES = {
    "alder": Centre(
        name="Alder",
        account="proj_117",
        partitions={"gpu-test": "00:30:00", "gpu": "1-00:00:00"},
        scratch_variable="SCRATCH",
        python_module="python",
        container_module="apptainer",
    ),
    "birch": Centre(
        name="Birch",
        account="b2041",
        partitions={"devel": "00:20:00", "accel": "12:00:00"},
        scratch_variable="WORK",
        python_module="hub-tools",
        container_module="containers",
    ),
}
