"""The checks of lesson 16."""

import asyncio
import re
from pathlib import Path

import httpx2
import pytest
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

from shardlab.exercises import lesson_16_my_own_code as lesson_16


def test_whose_settings(tries):
    of_vllm = {"temperature": 1, "top_p": 1, "top_k": 0}
    of_qwen3 = {"temperature": 0.6, "top_p": 0.95, "top_k": 20}
    request = {"temperature": 1.2}
    exercise = tries("whose-settings")
    exercise.right(tuple((of_vllm | of_qwen3 | request).values()))
    exercise.wrong(list(of_qwen3.values()), "Which one does the request set")
    exercise.wrong(list((of_vllm | request).values()), "only where the checkpoint has none")


# The lab.


@pytest.fixture
def script(lesson_cell, monkeypatch):
    """The lab's job and its client, completed from the hints alone."""
    monkeypatch.setattr(lesson_16, "IDLE_S", 20)
    monkeypatch.setattr(lesson_16, "FAILED_START_S", 10)
    hints = lesson_cell(16, "Hint 1")
    option = re.search(r'add `("response_format".*?)`', hints)[1]
    client = lesson_cell(16, "%%writefile client.py")
    Path("client.py").write_text(client.replace("options = {", f"options = {{{option}, "))
    Path("many.py").write_text(lesson_cell(16, "%%writefile many.py"))
    loop = re.search("The loop is `(.*?)`", hints)[1]
    steps = [
        "vllm serve $MODEL $FLAGS --uds $SOCKET &",
        "SERVER=$!",
        loop,
        "python client.py $SOCKET $IN $OUT",
        "kill $SERVER",
    ]
    return "\n".join([lesson_cell(16, "%%writefile ask.sbatch"), *steps, ""])


@pytest.mark.slow
def test_the_hints_complete_the_lab(script, with_stand_in, without_slurm, tries, saved):
    tries("own-job", site=with_stand_in).not_tried(...)
    tries("own-job", site=with_stand_in).right(saved(script), "8 of 8 rows")
    tries("own-job", site=without_slurm).right(saved(script), "8 of 8 rows")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("#SBATCH --gpus-per-node=1", "", "asks for no GPU"),
        ("--uds $SOCKET &", "--port 8000 &", "network port"),
        ("kill -0 $SERVER; ", "", "does it test that the server still runs"),
        ("kill -0 $SERVER; ", "kill -0 $SERVER || exit 0; ", "ended as COMPLETED"),
        ("$SOCKET &", "$SOCKET", "no request came"),
        ("\nkill $SERVER", "\nwait", "What does your script wait for"),
        ("python client.py", "python clent.py", "without writing .OUT.*clent.py"),
        ("client.py $SOCKET", "client.py", "not enough values.*Which line of your script"),
        ("client.py $SOCKET", "client.py other.sock", "use its socket"),
        ("$IN $OUT", "$IN $OUT; sed -i 1d $OUT", "has 7 rows, and .IN has 8"),
        ("$IN $OUT", "$IN all; tac all > $OUT", "in another order"),
        ("$IN $OUT", "$IN all; echo done > $OUT", "other text than JSON"),
        ("\nkill $SERVER", "\nkill $SERVER; wait $SERVER", "ended as FAILED"),
    ],
)
def test_usual_mistakes_in_the_job(old, new, words, script, with_stand_in, tries, saved):
    assert old in script
    tries("own-job", site=with_stand_in).wrong(saved(script.replace(old, new)), words)


@pytest.mark.slow
def test_a_client_without_the_schema(script, lesson_cell, with_stand_in, tries, saved):
    Path("client.py").write_text(lesson_cell(16, "%%writefile client.py"))
    tries("own-job", site=with_stand_in).wrong(saved(script), 'Only 0 of the 8 rows.*"invalid": ')


@pytest.mark.full
def test_the_hints_work_with_the_real_vllm(script, site, tries, saved, monkeypatch):
    monkeypatch.setattr(lesson_16, "IDLE_S", 45)
    tries("own-job", site=site).right(saved(script), "ended by itself")


@pytest.mark.slow
def test_the_lessons_client_continues_after_half_a_line(lesson_cell, stand_in_server):
    variables = {}
    exec(lesson_cell(16, "%%writefile many.py"), variables)
    transport = httpx2.AsyncHTTPTransport(uds=str(stand_in_server))
    http = DefaultAsyncHttpxClient(transport=transport, trust_env=False)
    client = AsyncOpenAI(base_url="http://a/v1", api_key="a", http_client=http)
    file = Path("saved.jsonl")
    file.write_text('{"b": {"text": "earlier"}}\n{"a": {"te')

    async def twice():
        records = await variables["answer_all"](client, ["a", "refuse", "b"], file, 2)
        return records, await variables["answer_all"](client, ["a"], file, 2)

    (first, refused, earlier), again = asyncio.run(twice())
    assert [first["text"], refused["text"], earlier["text"]] == ["1 messages. a", None, "earlier"]
    assert again == [first]
    assert file.read_text().count("1 messages") == 1
