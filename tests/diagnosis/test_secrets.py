import pytest

from shardlab.cli import main
from shardlab.plumbing.secrets import redact

SECRET = "s3cr3tV4lue" * 3


@pytest.mark.parametrize(
    "text",
    [
        "login with hf_# now",
        "key sk-proj-# refused",
        "cloning with ghp_#",
        "Authorization: Bearer #",
        "{'authorization': 'Basic #'}",
        "Illegal header value b'Bearer #'",
        "vllm serve m --api-key # --port 1",
        "vllm serve m --api-key first #",
        "vllm serve m --hf-token=#",
        "['vllm', '--api-key', '#']",
        "non-default args: {'api_key': ['first', '#'], 'port': 1}",
        "Namespace(api_key=['#'], port=1)",
        "hf_token='#'",
        "+ export HF_TOKEN=#",
        'APPTAINERENV_VLLM_API_KEY="with space #"',
        "RAY_AUTH_TOKEN: #",
        "AWS_SECRET_ACCESS_KEY=#",
        "PGPASSWORD=#",
        "https_proxy=http://ada:p@#@proxy:3128",
        "http://node:8888/lab?token=#",
        "https://cdn/x?X-Amz-Credential=#&X-Amz-Signature=#&Expires=1",
        "from_pretrained(m, token='#')",
    ],
)
def test_secrets_are_hidden(text):
    hidden = redact(text.replace("#", SECRET))
    assert "s3cr3t" not in hidden
    assert "[hidden]" in hidden
    assert hidden[:2] == text[:2]
    assert redact(hidden) == hidden


@pytest.mark.parametrize(
    "text",
    [
        "max_tokens=5, pad_token='<|endoftext|>', eos_token_id=2, 'eos_token': '</s>'",
        "MAX_TOKENS=5 EOS_TOKEN=x TOKENIZERS_PARALLELISM=false RAY_AUTH_TOKEN_PATH=/tmp/t",
        "api_key=None, hf_token=True, HF_TOKEN=$HF_TOKEN",
        "--tokenizer a/b --max-num-batched-tokens 8192 --api-key --port",
        "KeyError: 'x' for key: store_based_barrier_key:1",
        "hf_hub_download from https://huggingface.co/a/b?revision=main by ada@node1",
        "Set HF_TOKEN: it needs a Bearer token",
    ],
)
def test_other_text_is_left_alone(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("vllm serve m --api-key QQ QQa QQb --port 1", " --port 1"),
        ("vllm serve m --api-key=QQ QQ -tp 2", " -tp 2"),
        ("--api_key\tQQ\tQQ", "--api_key"),
        ("--api-key=-QQ -QQ_long_one --port 1", " --port 1"),
        ("--api-key $KEY QQ", "--api-key"),
        ("--api-key None QQ", "--api-key"),
        ("--api-key '' QQ '$QQ'", "--api-key"),
        ("--api-key QQ,QQ QQ;QQ QQ&QQ QQ)QQ QQ]QQ !QQ #QQ --port 1", " --port 1"),
        ("""--api-key "QQ QQ" 'QQ --QQ' QQ\\ QQ --port 1""", " --port 1"),
        ("+ vllm serve m --api-key 'QQ'\\''QQ' $'QQ\\tQQ' QQ --port 1", " --port 1"),
        ("--api-key QQ 'QQ, and the line is cut QQ", "--api-key"),
        ("--api-key QQ QQ > serve.log 2>&1 &", " > serve.log 2>&1 &"),
        ("--api-key QQ QQ; echo done", "; echo done"),
        ("--api-key QQ QQ | tee log", " | tee log"),
        ("Command 'vllm --api-key QQ QQ' died with 'SIGKILL'", "' died with 'SIGKILL'"),
        ("Command '['vllm', '--api-key', 'QQ', 'QQ', '--port', '1']' failed", "'--port', '1']' f"),
        ("['--api-key=QQ', 'QQ', \"QQ'QQ\"] returned 1", "] returned 1"),
        ('["--api-key","QQ","QQ","--port"]', '"--port"]'),
        ('{"cmd": "[\\"--api-key\\", \\"QQ\\", \\"QQ\\", \\"--port\\"]"}', "--port"),
        ("[b'--api-key', b'QQ', b'QQ', b'--port']", "b'--port'"),
        ("'vllm' '--api-key' 'QQ' 'QQ' '--port'", "'--port'"),
        ("['--api-key',\n 'QQ',\n 'QQ',\n '--port']", "'--port']"),
        ("args:\n  - --api-key\n  - QQ\n  - QQ\n  - --port", "- --port"),
        ("--api-key \\\n  QQ \\\r\n  QQ QQ \\\n  --port 1", "--port 1"),
        ("--api-key QQ QQ\nValueError: no memory", "\nValueError: no memory"),
        ("non-default args: {'api_key': ['QQ]', 'QQ', \"QQ'\"], 'port': 1}", ", 'port': 1}"),
        ("{'api_key': ['QQ',\n   'QQ'],\n 'port': 1}", "'port': 1}"),
        ("Namespace(api_key=('QQ', 'QQ'), port=1)", ", port=1)"),
        ("api-key: [QQ, QQ]", "api-key"),
    ],
)
def test_every_key_is_hidden_and_what_follows_is_not(text, kept):
    hidden = redact(text)
    assert "QQ" not in hidden
    assert kept in hidden
    assert hidden.count("\n") == text.count("\n")
    assert redact(hidden) == hidden


@pytest.mark.parametrize(
    "between", [" ", " \\\n    ", " QQ" * 300 + " "], ids=["one line", "continued", "long"]
)
@pytest.mark.parametrize("options", [[], ["--json"]])
def test_explain_shows_no_key_of_the_line_that_it_quotes(tmp_path, capsys, between, options):
    log = tmp_path / "job.log"
    command = between.join(["vllm serve m --api-key QQ", "QQ", "QQ --port 1"])
    log.write_text(f"{command}: torch.OutOfMemoryError: CUDA out of memory.\n")
    assert main(["explain", str(log), *options]) == 0
    printed = capsys.readouterr().out
    assert "--port 1" in printed
    assert "QQ" not in printed
