"""What an invented centre has installed: modules, an environment with vLLM, and an image of it.

No image can be downloaded for a lesson, so ours is nearly empty. This machine's system and Python
are mounted into it, by variables that stand for a site's own settings of Apptainer.
"""

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from shardlab.exercises.lesson_15_first_day.centres import ENVIRONMENT, HOME_QUOTA_MB, IMAGE
from shardlab.exercises.runners.vllm_calls import Recorder
from shardlab.plumbing.paths import COURSE

# Every shell at the centre reads this first, as it reads Lmod's file at a real one.
_PROFILE = """\
# The practice cluster gives every job its vLLM, and a centre does not.
PATH=$(tr : '\\n' <<<"$PATH" | grep -vxF {hidden} | paste -sd:)
# The Hub listens only on the login node's address, so a compute node does not reach it.
if [[ -n ${{SLURMD_NODENAME:-}} ]]; then HF_ENDPOINT=${{HF_ENDPOINT/127.0.0.1/$SLURMD_NODENAME}}; fi

module() {{
    local name
    case $1 in
    avail | av | spider) ls "$SOFTWARE/modules" ;;
    list) tr : '\\n' <<<"$PATH" | grep -oP '/modules/\\K.*' || echo "No modules loaded" ;;
    purge) PATH=$(tr : '\\n' <<<"$PATH" | grep -v /modules/ | paste -sd:) ;;
    load | add)
        for name in "${{@:2}}"; do
            if [[ ! -d $SOFTWARE/modules/$name ]]; then
                echo "The module $name is unknown. See: module avail" >&2
                return 1
            fi
            export PATH=$SOFTWARE/modules/$name:$PATH
        done ;;
    *) echo "This imitation of module knows only avail, load, list and purge." >&2 && return 1 ;;
    esac
}}

quota() {{
    echo "$HOME: $(du -sm --apparent-size "$HOME" | cut -f1) of {quota_mb} MB used"
}}
"""
# On a CPU, vLLM answers without --nv too. So our `apptainer` notes whether its last call had it.
_WITHOUT_GPUS = "without-gpus"
_NOTE_ON_GPUS = """\
case " $* ${{APPTAINER_NV:+--nv}} " in *" --nv "*) rm -f {file} ;; *) touch {file} ;; esac"""
# A container sees the current folder, but Apptainer leaves that out where scratch is covered.
_BIND_CURRENT_FOLDER = """\
case $PWD/ in "$APPTAINER_SCRATCH"/*)
    export APPTAINER_BIND="$PWD${APPTAINER_BIND:+,$APPTAINER_BIND}" ;;
esac"""


def last_container_lacked_gpus(software: Path) -> bool:
    return (software / _WITHOUT_GPUS).exists()


def forget_last_container(software: Path) -> None:
    (software / _WITHOUT_GPUS).unlink(missing_ok=True)


def _write_program(path: Path, target: Path, first: str = "") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\n{first}\nexec {shlex.quote(str(target))} "$@"\n')
    path.chmod(0o700)


def _add_python(folder: Path, real: Path) -> None:
    for name in ("python", "python3", "hf"):
        _write_program(folder / name, real / name)


def install(software: Path, real_vllm: Path, python_module: str) -> Recorder:
    """Write the profile, the module with Python and the environment, whose `vllm` is a recorder."""
    real = real_vllm.parent
    _add_python(software / "modules" / python_module, real)
    programs = software / ENVIRONMENT / "bin"
    _add_python(programs, real)
    (programs / "activate").write_text(f"export PATH={shlex.quote(str(programs))}:$PATH\n")
    profile = _PROFILE.format(hidden=shlex.quote(str(real)), quota_mb=HOME_QUOTA_MB)
    (software / "profile").write_text(profile)
    return Recorder(programs, str(real_vllm))


def _mounted_folders(software: Path, real_vllm: Path) -> list[Path]:
    environment = real_vllm.parents[1]
    base_python = (environment / "bin/python").resolve().parents[1]
    system = [Path("/usr"), Path("/etc/alternatives"), Path("/etc/ld.so.cache")]
    wanted = [*system, base_python, environment, environment.resolve(), software]
    return [path for path in dict.fromkeys(wanted) if path.exists()]


def container_variables(
    software: Path, real_vllm: Path, home: Path, scratch: Path
) -> dict[str, str]:
    mounts = [
        f'type=bind,"src={path}","dst={path}"' for path in _mounted_folders(software, real_vllm)
    ]
    return {
        "APPTAINER_USERNS": "1",
        "APPTAINER_QUIET": "1",
        "APPTAINER_MOUNT": "\n".join(mounts),  # APPTAINER_BIND stays free for the learner
        "APPTAINER_HOME": str(home),
        "APPTAINER_CONFIGDIR": str(home / ".apptainer"),
        # Scratch is under /tmp, which a container sees. This covers it until it is bound.
        "APPTAINER_SCRATCH": str(scratch),
    }


def _write_tree(tree: Path, programs: Path) -> None:
    for name in ("usr", "etc", "tmp", "proc", "sys", "dev", "var/tmp", ".singularity.d/env"):
        (tree / name).mkdir(parents=True)
    for name in ("bin", "sbin", "lib", "lib64"):
        (tree / name).symlink_to(f"usr/{name}")
    for name in ("passwd", "group", "hosts"):
        (tree / "etc" / name).touch()
    path = f"export PATH={shlex.quote(str(programs))}:/usr/bin:/bin\n"
    (tree / ".singularity.d/env/90-environment.sh").write_text(path)
    runscript = tree / ".singularity.d/runscript"
    runscript.write_text('#!/bin/sh\nexec vllm serve "$@"\n')  # as in vLLM's own image
    runscript.chmod(0o755)


def add_image(software: Path, container_module: str, env: Mapping[str, str]) -> bool:
    """Build the image and try it in a job. Returns False, and leaves nothing, if that fails."""
    search_path = f"{os.environ['PATH']}{os.pathsep}{COURSE / '.tools/apptainer/bin'}"
    found = shutil.which("apptainer", path=search_path)
    if found is None:
        return False
    apptainer = software / "modules" / container_module / "apptainer"
    its_helpers = f"PATH={shlex.quote(str(Path(found).parent))}:$PATH"
    note = _NOTE_ON_GPUS.format(file=shlex.quote(str(software / _WITHOUT_GPUS)))
    _write_program(
        apptainer, Path(found), first="\n".join([its_helpers, note, _BIND_CURRENT_FOLDER])
    )
    tree = software / "tree"
    image = software / IMAGE
    _write_tree(tree, software / ENVIRONMENT / "bin")
    without_mounts = {name: value for name, value in env.items() if name != "APPTAINER_MOUNT"}
    try:
        build: list[str | Path] = [apptainer, "--quiet", "build", image, tree]
        subprocess.run(build, env=without_mounts, capture_output=True, check=True)
        trial: list[str | Path] = ["srun", "--time=1", apptainer, "exec", image, "python", "-V"]
        subprocess.run(trial, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    except subprocess.CalledProcessError:
        shutil.rmtree(apptainer.parent)
        image.unlink(missing_ok=True)
        return False
    finally:
        shutil.rmtree(tree)
    return True
