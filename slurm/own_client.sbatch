#!/bin/bash
# Extract JSON from each row of a CSV file, with a downloaded model. On PATH it needs: pip install vllm==0.32.0
# Submit: sbatch --export=ALL --account=ACCOUNT --partition=PARTITION THIS_FILE
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=00:15:00
#SBATCH --output=serve-%j.log
# shellcheck disable=SC2086  # FLAGS holds several words
set -e
MODEL=${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
FLAGS=${FLAGS:---max-model-len 4096}  # for a paper, add --revision COMMIT
IN=${IN:-tickets.csv}
OUT=${OUT:-answers.jsonl}

export HF_HUB_OFFLINE=1 VLLM_NO_USAGE_STATS=1 VLLM_USE_FLASHINFER_SAMPLER=0 VLLM_USE_DEEP_GEMM=0  # those two need nvcc
SOCKET=$(mktemp -d /tmp/vllm.XXXXXX)/api.sock  # only you can enter this folder
LOG=vllm-${SLURM_JOB_ID:-local}.log
vllm serve "$MODEL" $FLAGS --uds "$SOCKET" --generation-config vllm >"$LOG" 2>&1 &
SERVER=$!
trap 'kill $SERVER 2>/dev/null && wait $SERVER || true; rm -rf "${SOCKET%/*}"' EXIT
until curl -sf --noproxy '*' --unix-socket "$SOCKET" http://localhost/health; do
    kill -0 $SERVER 2>/dev/null || { cat "$LOG"; echo "vLLM ended while starting. Its log is above."; exit 1; }
    sleep 2
done

python3 - "$SOCKET" "$MODEL" "$FLAGS" "$IN" "$OUT" <<'PYTHON'
import asyncio, contextlib, csv, hashlib, json, sys
from collections import Counter
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import httpx2
from openai import AsyncOpenAI, BadRequestError, DefaultAsyncHttpxClient
from pydantic import BaseModel, Field, ValidationError

class Answer(BaseModel):
    topic: Literal["login", "queue", "software", "storage"]
    quote: str = Field(max_length=100)

PROMPT = """Ticket: "{text}"

Give the ticket's topic: login, queue, software or storage.
As the quote, copy the most important words from the ticket exactly."""
LIMIT = 256  # requests at once
OPTIONS = {
    "temperature": 0,
    "max_tokens": 200,
    "response_format": {"type": "json_schema", "json_schema": {"name": "Answer", "schema": Answer.model_json_schema()}},
    "extra_body": {"chat_template_kwargs": {"enable_thinking": False}},
}

socket, model, flags, source, target = sys.argv[1:]
http = DefaultAsyncHttpxClient(transport=httpx2.AsyncHTTPTransport(uds=socket), trust_env=False)
client = AsyncOpenAI(base_url="http://localhost/v1", api_key="unused", http_client=http, max_retries=4, timeout=1800)
slots = asyncio.Semaphore(LIMIT)
saved = Path(target + ".saved")
saved.touch()
done = {}
for line in saved.read_text().splitlines():
    with contextlib.suppress(ValueError):  # a kill may have left half a line
        done.update(json.loads(line))

async def answer(row):
    request = {"model": model, "messages": [{"role": "user", "content": PROMPT.format(**row)}], **OPTIONS}
    key = hashlib.sha256(json.dumps([request, flags]).encode()).hexdigest()  # after a change, a row is asked again
    if key not in done:
        try:
            async with slots:
                choice = (await client.chat.completions.create(**request)).choices[0]
            done[key] = Answer.model_validate_json(choice.message.content or "").model_dump(mode="json")
        except BadRequestError as error:
            return {"id": row["id"], "error": error.message}
        except ValidationError:
            return {"id": row["id"], "error": f"invalid, ended by {choice.finish_reason}: {choice.message.content}"}
        with saved.open("a") as file:
            file.write("\n" + json.dumps({key: done[key]}))
    return {"id": row["id"]} | done[key]

async def main():
    with open(source, encoding="utf-8-sig", newline="") as file:
        results = await asyncio.gather(*map(answer, csv.DictReader(file)))
    Path(target).write_text("".join(json.dumps(result) + "\n" for result in results))
    record = {"model": model, "flags": flags, "vllm": version("vllm"), "prompt": PROMPT, **OPTIONS}
    Path(target + ".record").write_text(json.dumps(record, indent=1))
    for field in Answer.model_fields:  # one answer in nearly all rows is the sign of a bad prompt
        print(f"The commonest for {field}:", Counter(str(result.get(field)) for result in results).most_common(4))
    print(f"{target} has {len(results)} rows, of which {sum('error' in result for result in results)} have an error.")

asyncio.run(main())
PYTHON
