"""The checks of lesson 08."""

import getpass

import pytest

from shardlab import InputError


def test_who_gets_in(tries):
    open_port, loopback, with_key, socket = "abcd"
    exercise = tries("who-gets-in")
    exercise.right([with_key, loopback, open_port], "private folder")
    exercise.right("a, b and c")
    exercise.wrong([open_port], "other users of this one")
    exercise.wrong([open_port, with_key], "other users of this one")
    exercise.wrong([open_port, loopback], "/invocations")
    exercise.wrong([open_port, loopback, with_key, socket], "enter its folder")
    exercise.wrong([socket], "Which choices let them in")


# The lab.


@pytest.mark.slow
def test_tunnels_and_requests(with_stand_in, tries, root, unavailable):
    site = with_stand_in
    if not site.has_laptop:
        unavailable("the practice cluster's sshd cannot start here")
    job = site.submit(["sbatch", str(root / "slurm/serve.sbatch"), site.model])
    job.wait_until_ready(120, poll_s=0.5)
    lab = tries("own-tunnel", site=site, job=job)
    user = getpass.getuser()
    tunnel = f"ssh -N -J {user}@login:2222 -L 9000:{job.socket} {user}@node1"
    request = (
        "curl --noproxy '*' localhost:9000/v1/chat/completions -H 'Content-Type: application/json' "
        """-d '{"messages": [{"role": "user", "content": "Hi"}]}'"""
    )
    lab.not_tried(("...", "..."))
    lab.right((tunnel, request))
    lab.right((tunnel.replace("-N -J ", "-fN -o ProxyJump="), request))
    lab.right((tunnel.replace("-N", ""), request))
    lab.wrong((job.tunnel, request), "8000 of the laptop is taken")
    lab.wrong((tunnel.replace(f"-J {user}@login:2222", ""), request), "only the login node")
    lab.wrong((tunnel.replace(":2222", ""), request), "Which port does each machine use")
    lab.wrong((tunnel.replace("-L ", "-L 0.0.0.0:"), request), "anyone on the laptop's network")
    lab.wrong((tunnel.replace("api.sock", "other.sock"), request), "finds no socket")
    lab.wrong((tunnel, request.replace("9000", "9001")), "the tunnel's port")
    lab.wrong((tunnel, request.replace("Hi", "refuse")), "The tunnel works")
    job.cancel()
    with pytest.raises(InputError, match="Run the cell that submits it again"):
        lab.judge((tunnel, request))
