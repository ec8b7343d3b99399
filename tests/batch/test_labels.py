"""--choices and --thinking in each engine, against a direct calculation.

No reasoning model is small enough for these tests, so they train a tiny one. It says whether a
digit is even, and thinks first unless its chat template says not to.
"""

import json
import math
import shutil
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers

from shardlab import InputError, batch, hub, serving
from shardlab.batch import tokenizing
from shardlab.batch.engines import replicas
from shardlab.batch.engines.server.labels import ServerLabeller
from shardlab.batch.engines.transformers import attention, engine
from shardlab.batch.labels import labeller, spellings
from shardlab.batch.options import Options
from shardlab.batch.request import Request
from shardlab.batch.tokenizing import Vocabulary
from shardlab.vllm import engine_options, variables

QUESTIONS = [f"Is {digit} even{'?' * (1 + digit % 3)}" for digit in range(6)]
# Two labels begin alike, one is the start of another, and most have several tokens.
LABELS = ["yes", "yes indeed", "no", "not at all", "not sure"]
TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}<|assistant|>"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
)


def thought(question):
    return f"{question[3]} is {'odd' if int(question[3]) % 2 else 'even'}"


def training_texts():
    for question in QUESTIONS:
        answers = (
            ["no", "no", "not at all", "not sure"]
            if "odd" in thought(question)
            else ["yes", "yes", "yes indeed"]
        )
        for answer in answers:
            for thinking in (f"{thought(question)}\n", "\n"):
                reply = f"<think>\n{thinking}</think>\n\n{answer}<|end|>"
                yield f"<|user|>{question}<|assistant|>{reply}"


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("thinker")
    pieces = tokenizers.ByteLevelBPETokenizer()
    specials = ["<|end|>", "<|user|>", "<|assistant|>", "<think>", "</think>"]
    pieces.train_from_iterator(
        ["yes no not even odd"] * 2, 280, special_tokens=specials, show_progress=False
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(pieces.to_str()),
        eos_token="<|end|>",
        pad_token="<|end|>",
        chat_template=TEMPLATE,
    )
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=320,
        hidden_size=128,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        max_position_embeddings=256,
        eos_token_id=0,
        bos_token_id=None,
    )
    model = transformers.LlamaForCausalLM(config)
    texts = list(training_texts())
    encoded = tokenizer(texts, padding=True, return_tensors="pt")
    targets = encoded.input_ids.masked_fill(encoded.attention_mask == 0, -100)
    for row, text in enumerate(texts):  # it learns only what follows the prompt
        prompt = (
            text[: text.index("</think>") + 10]
            if "<think>\n\n" in text
            else text[: text.index("<think>")]
        )
        targets[row, : len(tokenizer.encode(prompt))] = -100
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(80):
        optimizer.zero_grad()
        model(**encoded, labels=targets).loss.backward()
        optimizer.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def spellings_of(label):
    cases = {label, label.lower(), label.capitalize(), label.title(), label.upper()}
    return [space + text for text in cases for space in ("", " ")]


def directly(folder, prompt_text, labels):
    """Each label's share, from one plain forward pass over the prompt and each of its spellings."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    prompt = tokenizer.encode(prompt_text)
    tokens = {text: tokenizer.encode(text) for label in labels for text in spellings_of(label)}
    starts_with = {}
    for text, own in tokens.items():
        with torch.no_grad():
            logprobs = (
                model(torch.tensor([prompt + own])).logits[0, len(prompt) - 1 :].log_softmax(-1)
            )
        starts_with[text] = math.exp(sum(logprobs[step, token] for step, token in enumerate(own)))
    exact = dict(starts_with)
    for text, own in tokens.items():
        for other, longer in tokens.items():
            if other != text and longer[: len(own)] == own:
                exact[text] -= starts_with[other]
    return {
        label: sum(map(exact.get, spellings_of(label))) / sum(exact.values()) for label in labels
    }


@pytest.fixture(scope="module")
def expected(thinker):
    def for_question(question, thinking):
        inside = "\n" if thinking == "off" else f"{thought(question)}\n"
        return directly(
            thinker, f"<|user|>{question}<|assistant|><think>\n{inside}</think>\n\n", LABELS
        )

    return {
        thinking: [for_question(one, thinking) for one in QUESTIONS] for thinking in ("on", "off")
    }


def check_labels(rows, expected, thinking):
    for row, question, shares in zip(rows, QUESTIONS, expected[thinking or "on"], strict=True):
        assert row["probabilities"] == pytest.approx(shares, abs=2e-4)
        assert row["response"] == max(shares, key=shares.get)
        assert row.get("reasoning") == (None if thinking == "off" else thought(question))
    assert 0.2 < rows[0]["probabilities"]["yes indeed"] < rows[0]["probabilities"]["yes"]


@pytest.fixture
def answer_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    Path("in.txt").write_text("\n".join(QUESTIONS))

    def run(source="in.txt", **options):
        batch.run(source, "out.jsonl", **{"max_new_tokens": 20, "overwrite": True} | options)
        return [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]

    return run


@pytest.fixture
def in_this_process(answer_file, monkeypatch):
    """`batch.run` with the transformers engine, but without the seconds that a process takes."""

    def answers(started, requests, log, notify, on_ready):
        (replica,) = started
        yield from engine.answers(replica, requests, notify, on_ready)

    def run(folder, prompts=QUESTIONS, **options):
        Path("in.json").write_text(json.dumps(prompts))
        options |= {"model": folder, "engine": "transformers", "dtype": "float32"}
        return answer_file("in.json", **options)

    monkeypatch.setattr(replicas, "answers", answers)
    return run


@pytest.mark.parametrize("thinking", ["on", "off", None])
@pytest.mark.parametrize("has_our_cache", [True, False])
def test_transformers_gives_the_calculated_probabilities(
    in_this_process, thinker, expected, thinking, has_our_cache, monkeypatch
):
    if not has_our_cache:
        monkeypatch.setattr(attention, "SUITED", set())
    rows = in_this_process(thinker, thinking=thinking, choices=LABELS, batch_tokens=90)
    check_labels(rows, expected, thinking)


@pytest.mark.parametrize("choices", [None, LABELS])
@pytest.mark.parametrize("template", [TEMPLATE, TEMPLATE.split("{% if")[0] + "<think>\n"])
def test_thinking_is_apart_whoever_opens_it_and_running_out_is_said(
    in_this_process, thinker, tmp_path, template, choices
):
    folder = shutil.copytree(thinker, tmp_path / "model")
    (folder / "chat_template.jinja").write_text(template + "{{ '' }}")
    first = in_this_process(folder, choices=choices)[0]
    assert (first["reasoning"], first["response"]) == ("0 is even", "yes")
    first = in_this_process(folder, choices=choices, max_new_tokens=4)[0]
    assert "response" not in first
    assert "still reasoning" in first["error"]
    assert first["reasoning"].startswith("0")
    if template != TEMPLATE:
        with pytest.raises(InputError, match="always thinks"):
            in_this_process(folder, thinking="off")


@pytest.mark.parametrize("choices", [None, LABELS])
def test_a_row_that_is_too_long_is_answered_with_a_longer_context(
    in_this_process, thinker, choices
):
    (short,) = in_this_process(thinker, QUESTIONS[:1], choices=choices, max_model_len=24)
    assert "Raise --max-model-len" in short["error"]
    (longer,) = in_this_process(thinker, QUESTIONS[:1], choices=choices, max_model_len=64)
    assert longer["response"] == "yes"


def test_one_branch_at_a_time_gives_the_same_with_fewer_reads_for_a_sure_model(thinker):
    vocabulary = tokenizing.vocabulary(transformers.AutoTokenizer.from_pretrained(thinker))
    labels = [f"{number:03}" for number in range(300)]
    favourite = tuple(vocabulary.encode("123"))

    def answer(keeps_cache):
        steps = labeller.Labeller(vocabulary, labels, None, None, keeps_cache).steps(
            Request(0, "", {"temperature": 0}), [5], continues_text=False
        )
        reads = 0
        step = labeller.advance(0, steps)
        while isinstance(step, labeller.Read):
            reads += 1
            paths = [(*path, token) for path, tokens in step.branches.items() for token in tokens]
            logprobs = {path: -0.1 if path == favourite[: len(path)] else -16 for path in paths}
            step = labeller.advance(0, steps, logprobs)
        return step["probabilities"], reads

    (whole, _), (pruned, reads) = answer(True), answer(False)
    assert pruned == pytest.approx(whole, abs=2e-6)
    assert reads == 3


@pytest.mark.slow
def test_a_real_model_with_a_chat_and_with_raw_text(in_this_process):
    folder = hub.fetch(hub.SMALL_MODEL)
    labels = ["Paris", "Paris, France", "Parma", "The capital is Rome"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    chat = [{"role": "user", "content": "The capital of France? One word."}]
    text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    (of_chat,) = in_this_process(folder, [{"messages": chat}], choices=labels)
    (of_raw,) = in_this_process(folder, ["The capital of France is"], choices=labels, raw=True)
    assert of_chat["probabilities"] == pytest.approx(directly(folder, text, labels), abs=1e-4)
    assert of_raw["probabilities"] == pytest.approx(
        directly(folder, "The capital of France is", labels), abs=1e-4
    )
    with pytest.raises(InputError, match="does not think"):
        in_this_process(folder, thinking="on")


YES_OR_NO = [
    "Is Paris in France?",
    "Is ice hot?",
    "Is the sun a star?",
    "Can pigs fly?",
    "Is 2+2=5?",
    "Do fish swim?",
    "Is grass blue?",
    "Is Rome in Spain?",
    "Do dogs bark?",
    "Is the moon made of cheese?",
    "Is water wet?",
    "Do cats lay eggs?",
]


@pytest.mark.slow
def test_a_label_counts_its_usual_spellings_unless_the_list_tells_them_apart(in_this_process):
    folder = hub.fetch(hub.SMALL_MODEL)
    lower, capital, apart = (
        in_this_process(folder, YES_OR_NO, choices=labels)
        for labels in (["yes", "no"], ["Yes", "No"], ["Yes", "No", "yes", "no"])
    )
    assert [row["response"].title() for row in lower] == [row["response"] for row in capital]
    assert [row["response"] for row in apart] == [row["response"] for row in capital]
    assert {row["response"] for row in lower} == {"yes", "no"}
    for of_lower, of_apart in zip(lower, apart, strict=True):
        shares = of_apart["probabilities"]
        assert shares["yes"] + shares["no"] < 0.1
        assert of_lower["probabilities"]["yes"] == pytest.approx(
            shares["yes"] + shares["Yes"], abs=0.01
        )
        assert of_lower["label_mass"] == pytest.approx(of_apart["label_mass"], rel=0.02)


@pytest.mark.parametrize(
    ("choices", "expected"),
    [
        ("not sure", {"not sure", "Not sure", "Not Sure", "NOT SURE"}),
        ("iOS", {"iOS", "ios", "IOS", "Ios"}),
        ("a,A", {"a"}),
    ],
)
def test_the_spellings_of_a_label(choices, expected):
    letters = Vocabulary(lambda text: list(map(ord, text)), None, None)
    labels = Options(model="m", choices=f"{choices},other").labels
    label_of = spellings.usual(letters, labels).label_of
    found = {"".join(map(chr, path)) for path, label in label_of.items() if label == 0}
    assert found == expected | {f" {text}" for text in expected}


def test_labels_that_differ_only_in_a_leading_space_stay_apart():
    letters = Vocabulary(lambda text: list(map(ord, text)), None, None)
    labels = Options(model="m", choices='a," a", b').labels
    label_of = spellings.usual(letters, labels).label_of
    found = {"".join(map(chr, path)): labels[label] for path, label in label_of.items()}
    assert found == {"a": "a", "A": "a", " a": " a", " A": " a"} | dict.fromkeys(
        ["b", "B", " b", " B"], "b"
    )


@pytest.mark.parametrize(("limit", "kept"), [({}, 3), ({"top_k": 2}, 2), ({"top_p": 0.65}, 2)])
def test_top_k_and_top_p_limit_the_labels_that_are_sampled(in_this_process, thinker, limit, kept):
    """For an odd digit, the model has learned three labels, with a half and two quarters."""
    options = {"choices": ["not sure", "no", "not at all"], "thinking": "off", "temperature": 1}
    rows = in_this_process(thinker, QUESTIONS[1:2], samples=60, **options, **limit)
    shares = rows[0]["probabilities"]
    assert {row["response"] for row in rows} == set(sorted(shares, key=shares.get)[-kept:])


@pytest.mark.slow
def test_a_pilot_of_sampled_labels_into_a_table(thinker, answer_file):
    options = {"model": thinker, "dtype": "float32", "thinking": "off", "temperature": 1}
    summary = batch.run(
        "in.txt", "out.csv", choices='yes, no,"a, b"', samples=20, pilot=6, **options
    )
    header = Path("out.csv").read_text().splitlines()[0]
    assert header.endswith(
        '"sample","probability_yes","probability_no","probability_a, b","label_mass"'
    )
    assert summary.pilot.counts == pytest.approx({"yes": 60, "no": 60, "a, b": 0}, abs=5)
    assert summary.pilot.startup_seconds > 0


@pytest.mark.full
@pytest.mark.parametrize("thinking", ["off", None])
def test_vllm_gives_the_calculated_probabilities(
    thinker, expected, answer_file, vllm_installed, thinking
):
    rows = answer_file(
        model=thinker, engine="vllm", dtype="float32", choices=LABELS, thinking=thinking
    )
    check_labels(rows, expected, thinking)


@pytest.mark.full
def test_vllm_keeps_thinking_apart(thinker, answer_file, vllm_installed):
    rows = answer_file(model=thinker, engine="vllm", dtype="float32")
    assert [row["reasoning"] for row in rows] == list(map(thought, QUESTIONS))
    assert rows[0]["response"] == "yes"


@pytest.mark.full
def test_a_vllm_server_gives_the_calculated_probabilities(
    thinker, expected, answer_file, vllm_installed, monkeypatch
):
    flags = [
        *engine_options.cpu_options().flags(),
        "--dtype=float32",
        "--max-model-len=256",
        "--reasoning-parser=qwen3",
    ]
    command = [vllm_installed / "vllm", "serve", thinker, *flags, "--uds", serving.new_socket()]
    server = serving.start(command, variables.local_variables(), log="vllm.log")
    try:
        server.wait_until_ready()
        for thinking in ("on", "off", None):
            check_labels(
                answer_file(server=server.socket, choices=LABELS, thinking=thinking),
                expected,
                thinking,
            )
        first = answer_file(server=server.socket)[0]
        assert (first["reasoning"], first["response"]) == ("0 is even", "yes")
        assert (
            "still reasoning"
            in answer_file(server=server.socket, choices=LABELS, max_new_tokens=3)[0]["error"]
        )

        # An older vLLM ignores logprob_token_ids.
        likeliest = ServerLabeller._likeliest

        def as_if_older(self, prompt, wanted):
            return likeliest(self, prompt, {} if "logprob_token_ids" in wanted else wanted)

        monkeypatch.setattr(ServerLabeller, "_likeliest", as_if_older)
        monkeypatch.setattr("shardlab.batch.engines.server.labels._TOP_LOGPROBS", 1)
        check_labels(
            answer_file(server=server.socket, choices=LABELS, thinking="off"), expected, "off"
        )
    finally:
        server.stop()
