"""Started by test_hub.py. Every mount and user made here exists only inside its namespaces."""

import functools
import secrets
from pathlib import Path

import nbformat
import other_users
import psutil
import pytest
from other_users import CLASS, sh
from playwright.sync_api import expect

from shardlab import serving

USERS = {"learner1": 61001, "learner2": 61002}
ADDRESS = "http://127.0.0.1:8000/teaching"


@pytest.fixture
def machine(root):
    """Two users, an install that they can only read, and a folder of models."""
    other_users.set_up(root, USERS)
    other_users.cover_with_empty_folder("/usr/local/share")

    (CLASS / "class.toml").write_text('models = "/srv/models"\nscratch = "/srv/scratch"\n')
    sh("shardlab", "kernel", "--site", CLASS / "class.toml", "--prefix", "/usr/local")
    for name, uid in USERS.items():
        sh("shardlab", "lessons", CLASS / name, user=uid, group=uid, extra_groups=[])


@pytest.fixture
def log_in(machine, root, browser, eventually, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    password = secrets.token_hex()
    programs = root / ".tools/jupyterhub/bin"
    Path("jupyterhub_config.py").write_text(f"""
c.JupyterHub.bind_url = {ADDRESS!r}
c.JupyterHub.authenticator_class = "dummy"
c.DummyAuthenticator.password = {password!r}
c.Authenticator.allowed_users = {set(USERS)!r}
c.Spawner.env_keep = ["PATH"]
# The two learners' servers share the same cores, so an idle OpenMP thread must not spin.
c.Spawner.environment = dict(OMP_WAIT_POLICY="PASSIVE", KMP_BLOCKTIME="0")
c.Spawner.start_timeout = c.Spawner.http_timeout = 300
""")
    env = {"PATH": f"{programs}:/usr/bin:/bin"}
    hub = serving.start([programs / "jupyterhub"], env, log="hub.log")

    def ready_or_ended():
        return serving.log_lines(hub.log, "JupyterHub is now running") or not hub.running

    eventually(ready_or_ended, seconds=300)
    assert hub.running, hub.log.read_text()

    def enter(name):
        page = browser.new_context(viewport={"width": 1200, "height": 900}).new_page()
        page.goto(f"{ADDRESS}/hub/login")
        page.fill("#username_input", name)
        page.fill("#password_input", password)
        page.click("#login_submit")
        page.wait_for_url(f"**/user/{name}/lab*", timeout=300_000)
        return page

    yield enter
    hub.stop()


def processes(name, words):
    """The user's processes that have `words` in their command line."""
    found = []
    for process in psutil.process_iter(["uids", "cmdline"]):
        uids = process.info["uids"]
        command_line = " ".join(process.info["cmdline"] or [])
        if uids and uids.real == USERS[name] and words in command_line.lower():
            found.append(process)
    return found


def server_socket(name):
    words = processes(name, "vllm serve")[0].cmdline()
    return Path(words[words.index("--uds") + 1])


def server_is_gone(name, socket):
    return not processes(name, "vllm") and not socket.parent.exists()


def models_listing():
    return sh("find", CLASS / "models", "-printf", "%p %T@\n")


def run_lesson(lesson, pages, run_all):
    workspace = f"w{lesson[:2]}"
    for name, page in pages.items():
        page.goto(f"{ADDRESS}/user/{name}/lab/workspaces/{workspace}/tree/notebooks/{lesson}.ipynb")
        expect(page.get_by_text("shardlab | Idle")).to_be_visible()
    for page in pages.values():
        run_all(page)


def output_if_finished(page, notebook):
    """Save the notebook. Returns all that it printed, or None if it is still running."""
    page.keyboard.press("Control+s")
    page.wait_for_timeout(5000)
    text = ""
    for cell in nbformat.read(notebook, 4).cells:
        for output in cell.get("outputs", []):
            assert output.output_type != "error", output.evalue
            text += output.get("text", "")
    return text if "left running" in text else None


def test_both_run_a_widget_and_a_server_at_once(log_in, run_all, use_the_explorer, eventually):
    pages = {name: log_in(name) for name in USERS}
    listing_before = models_listing()

    run_lesson("01_will_it_fit", pages, run_all)
    for page in pages.values():
        use_the_explorer(page)

    copies = {name: CLASS / name / "notebooks/05_what_vllm_does.ipynb" for name in USERS}
    for copy in copies.values():  # the learners forget to stop their servers
        notebook = nbformat.read(copy, 4)
        stop = [cell.source for cell in notebook.cells].index("server.stop()")
        notebook.cells[stop:] = [nbformat.v4.new_code_cell("print('left', 'running')")]
        copy.write_text(nbformat.writes(notebook))
    run_lesson("05_what_vllm_does", pages, run_all)

    for name, uid in USERS.items():
        finished = functools.partial(output_if_finished, pages[name], copies[name])
        assert "Tokyo" in eventually(finished, seconds=2400)
        assert (CLASS / "scratch" / name / "cache/vllm").stat().st_uid == uid
    assert models_listing() == listing_before
    sockets = {name: server_socket(name) for name in USERS}

    pages["learner1"].locator('[data-command="notebook:restart-kernel"]').first.click()
    pages["learner1"].locator(".jp-Dialog .jp-mod-accept").click()
    eventually(lambda: server_is_gone("learner1", sockets["learner1"]))
    assert sockets["learner2"].exists()
    for kernel in processes("learner2", "ipykernel_launcher"):
        kernel.kill()
    eventually(lambda: server_is_gone("learner2", sockets["learner2"]))
