"""Learners interrupt a cell, run it twice, and go back. These tests do that in a real kernel.

After any of it, a cell must work, or fail with one sentence that says what to run.
"""

import re
import subprocess
import time
import uuid

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel

from shardlab.plumbing import cell_order, slips
from shardlab_dev import running

CELL_TIMEOUT_S = 900
INTERRUPT_AFTER_S = 4
# Such a cell is interrupted and run once more, but not repeated: each run costs a start of vLLM.
STARTS_VLLM = re.compile(
    r"wait_until_ready\(|serving\.start\(|= serve\(|answer_tasks\(|slow_job\(|"
    r'confirm\("(room-for-a-crowd|two-nodes|waiting-time|broken-job|slow-job|first-day|own-job)"'
)


class Kernel:
    def __init__(self, folder):
        self.mark = uuid.uuid4().hex
        self.manager, self.client = start_new_kernel(
            kernel_name="shardlab",
            cwd=folder,
            env=running.variables(self.mark),
            startup_timeout=300,
        )

    def run(self, source, interrupt_after_s=None):
        """Returns the error's name and its text as the learner sees it, and what was printed."""
        request = self.client.execute(source, stop_on_error=False)
        deadline = time.monotonic() + CELL_TIMEOUT_S
        if interrupt_after_s:
            self._interrupt_if_busy(interrupt_after_s)
        error = None
        printed = ""
        while True:
            message = self.client.get_iopub_msg(timeout=deadline - time.monotonic())
            content = message["content"]
            if message["parent_header"].get("msg_id") != request:
                continue
            printed += content.get("text", "")
            if message["msg_type"] == "error":
                error = content["ename"], "\n".join(content["traceback"])
            if content.get("execution_state") == "idle":
                break
        while self.client.get_shell_msg(timeout=60)["parent_header"]["msg_id"] != request:
            pass
        return error, printed

    def _interrupt_if_busy(self, seconds):
        if not self.client.shell_channel.socket.poll(1000 * seconds):
            self.manager.interrupt_kernel()

    def restart(self):
        self.manager.restart_kernel()
        self.client.wait_for_ready(timeout=300)

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel()


@pytest.fixture
def kernel(tmp_path, eventually):
    folder = running.learners_copy(running.LESSONS[0], tmp_path).parent
    started = Kernel(folder)
    yield started
    started.close()
    eventually(lambda: not running.marked(started.mark))


def says_what_to_run(error):
    name, text = error
    return name == "InputError" and "\n" not in text and bool(re.search(r"[Rr]un ", text))


@pytest.mark.full
@pytest.mark.parametrize("lesson", running.LESSONS, ids=lambda lesson: lesson.stem)
def test_a_learner_who_interrupts_repeats_and_goes_back(lesson, kernel, vllm_installed):
    cells = [cell.source for cell in nbformat.read(lesson, 4).cells if cell.cell_type == "code"]
    for number, source in enumerate(cells):
        error, _ = kernel.run(source, INTERRUPT_AFTER_S)
        if error and "Restart the kernel" in error[1]:
            kernel.restart()
            for earlier in cells[: number + 1]:
                assert kernel.run(earlier)[0] is None, earlier
            continue
        # A cell with `await` is interrupted by cancelling it.
        assert error is None or error[0] in ("KeyboardInterrupt", "CancelledError"), (source, error)
        if error or not STARTS_VLLM.search(source):
            error, _ = kernel.run(source)
            assert error is None, (source, error)

    for source in reversed(cells):
        if not STARTS_VLLM.search(source):
            error, _ = kernel.run(source)
            assert error is None or says_what_to_run(error), (source, error)

    kernel.restart()
    for source in reversed(cells[2:]):  # the first two hold the imports
        if "import " not in source:
            error, _ = kernel.run(source)
            assert error is None or says_what_to_run(error), (source, error)


@pytest.mark.slow
def test_each_kind_of_advice_in_a_kernel(kernel, stand_in_env):
    assert "This kernel has just started" in kernel.run("print(settings)")[0][1]

    start = "# Start the server\nserver = serving.start(command, env, log='a.log')"
    start += "\nserver.wait_until_ready()"
    ask = "httpx.Client(transport=httpx.HTTPTransport(uds=str(socket))).get('http://a/health')"
    for source in (
        "import httpx\nfrom shardlab import lesson, serving\nlesson.start(fetch=False)",
        f"socket = serving.new_socket()\nenv = {stand_in_env}",
        "command = ['vllm', 'serve', 'a/b', '--uds', socket]",
        start,
        ask,
        "def later():\n    pool.submit(serving.start(x))",
        "server.stop()",
        "# the weights\nmodel = [1]",
        "lesson.free_memory('model')",
        "lesson.free_memory('model')",
    ):
        assert kernel.run(source)[0] is None

    error, _ = kernel.run("print(model)")
    assert says_what_to_run(error)
    assert "run the cell that starts with `# the weights` again" in error[1]
    assert "Run All Above" in kernel.run("print(tokenizer)")[0][1]
    error, _ = kernel.run(ask)
    assert says_what_to_run(error)
    assert "`# Start the server`" in error[1]
    assert kernel.run(start)[0] is None
    assert kernel.run(ask)[0] is None

    assert "write 1_048_576" in kernel.run("answer = 1,048,576")[1]
    name, traceback = kernel.run("def f(): return 1 / 0\nf()")[0]
    assert name == "ZeroDivisionError"
    assert "Traceback" in traceback


INTERRUPT = "import os, signal, time\nos.kill(os.getpid(), signal.SIGINT)\ntime.sleep(5)\n"


@pytest.mark.slow
def test_an_interrupt_is_one_line(kernel):
    name, text = kernel.run(INTERRUPT)[0]
    assert (name, text) == ("KeyboardInterrupt", slips.STOPPED)
    # ipykernel cancels such a cell only at its event loop's next event, here the end of the sleep.
    name, text = kernel.run("import asyncio\nawait asyncio.sleep(10)", interrupt_after_s=2)[0]
    assert (name, text) == ("CancelledError", slips.STOPPED)
    assert "Restart" not in kernel.run("1 / 0")[0][1]


@pytest.mark.slow
@pytest.mark.parametrize("reaction", ["raise", "raise ImportError('initialization failed')"])
def test_after_an_interrupted_import_each_error_says_to_restart(reaction, kernel, tmp_path):
    (tmp_path / "inner.py").write_text(INTERRUPT)
    library = f"try:\n    import inner\nexcept KeyboardInterrupt:\n    {reaction}"
    (tmp_path / "library.py").write_text(library)

    first_cell = f"import sys\nsys.path.append({str(tmp_path)!r})\nimport library"
    assert "Restart the kernel" in kernel.run(first_cell)[0][1]
    name, text = kernel.run("sys.half_loaded")[0]
    assert name == "AttributeError"
    assert "Restart the kernel" in text

    kernel.restart()
    assert "Restart" not in kernel.run("1 / 0")[0][1]


def test_a_cell_that_only_deletes_a_variable_is_not_the_one_to_run():
    cells = ["del model", "model = 1", "del model, cache", "model.generate()"]
    assert "`model = 1`" in cell_order.advice(NameError(name="model"), cells)
    assert cell_order.advice(ValueError("other"), cells) is None


def test_curl_in_a_bash_cell_gets_advice_too():
    error = subprocess.CalledProcessError(7, b"curl http://localhost")
    assert "No server answers" in cell_order.advice(error, ["# Start the server", "%%bash"])
    assert cell_order.advice(error, ["serving.start(x)", "%%bash"]) is None


@pytest.mark.parametrize("number", [5, 8, 14, 16])
def test_a_lesson_marks_the_cell_whose_server_its_later_cells_use(number):
    cells = nbformat.read(running.LESSONS[number], 4).cells
    (marked,) = [cell.source for cell in cells if cell.source.startswith(cell_order.SERVER_MARK)]
    assert "wait_until_ready()" in marked
