"""`shardlab chat` in a terminal. The stand-in server counts the messages, and repeats the last."""

import os
from pathlib import Path

import pexpect
import pytest

CTRL_C = "\x03"


@pytest.fixture
def terminal(stand_in_server):
    arguments = ["chat", "--server", str(stand_in_server)]
    env = os.environ | {"TERM": "xterm", "INPUTRC": os.devnull}
    with pexpect.spawn("shardlab", arguments, env=env, encoding="utf-8", timeout=60) as child:
        child.expect_exact("> ")
        yield child


def start_a_held_answer(terminal):
    Path("hold").touch()
    terminal.sendline("one")
    terminal.expect_exact("1 messages. ")


def test_ctrl_c_keeps_the_partial_answer_and_the_draft_and_never_ends_the_chat(terminal):
    start_a_held_answer(terminal)
    terminal.send(f"my dr{CTRL_C}")
    terminal.expect_exact("[stopped]")
    Path("hold").unlink()
    terminal.sendline("aft")
    terminal.expect_exact("3 messages. my draft")
    terminal.expect_exact("> ")
    terminal.send("x")
    terminal.expect_exact("x")
    terminal.send(CTRL_C)
    terminal.expect_exact("To end the chat")
    terminal.sendline("two")
    terminal.expect_exact("5 messages. two")
    terminal.expect_exact("> ")
    terminal.sendeof()
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0


def test_a_long_line_typed_during_an_answer_stays_whole_and_out_of_the_answer(terminal):
    text = "word " * 1000 + "end"
    start_a_held_answer(terminal)
    terminal.sendline(text)
    Path("hold").unlink()
    terminal.expect_exact("one\r\n")
    assert terminal.before == ""
    terminal.expect_exact(f"3 messages. {text}")


def test_pasted_lines_are_one_message(terminal):
    if "GNU" not in pytest.importorskip("readline").__doc__:
        pytest.skip("only GNU readline recognises pasted text")
    terminal.sendline("\x1b[200~  def f():\r\r\treturn 1\x1b[201~")
    terminal.expect_exact("1 messages.   def f():\r\n\r\n\treturn 1")


def test_an_error_keeps_the_conversation(terminal):
    terminal.sendline("one")
    terminal.sendline("")
    terminal.sendline("break off")
    terminal.expect_exact("3 messages. break off\r\nThe answer broke off.")
    terminal.sendline("two")
    terminal.expect_exact("3 messages. two")
