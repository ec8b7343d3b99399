"""For models that decode.py does not suit: lesson 03's sorted batches through plain `generate`."""

from collections.abc import Iterator
from typing import Any

import torch

from shardlab.batch.engines.transformers.sampling import Row, choose


def padded_prompts(model: Any, rows: list[Row]) -> tuple[torch.Tensor, torch.Tensor]:
    """The tokens and the attention mask. The first row is the longest."""
    width = len(rows[0].prompt)
    tokens = torch.full((len(rows), width), model.generation_config.pad_token_id)
    mask = torch.zeros(len(rows), width, dtype=torch.long)
    for index, row in enumerate(rows):
        # An encoder's padding goes on the right, and a decoder's on the left.
        start = 0 if model.config.is_encoder_decoder else width - len(row.prompt)
        end = start + len(row.prompt)
        tokens[index, start:end] = torch.tensor(row.prompt)
        mask[index, start:end] = 1
    return tokens, mask


def _generate(model: Any, rows: list[Row]) -> None:
    def force_chosen_tokens(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        """Choose by each row's own settings, and leave `generate` only that token to pick."""
        chosen = choose(scores, rows)
        for row, token in zip(rows, chosen, strict=True):
            if not row.finish_reason:
                row.add(token)
        indexes = torch.tensor(chosen, device=scores.device).clamp(min=0)[:, None]
        return torch.full_like(scores, -torch.inf).scatter(1, indexes, 0)

    def finished_rows(input_ids: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
        return torch.tensor([bool(row.finish_reason) for row in rows], device=input_ids.device)

    tokens, mask = padded_prompts(model, rows)
    model.generate(
        input_ids=tokens.to(model.device),
        attention_mask=mask.to(model.device),
        max_new_tokens=max(row.max_new_tokens for row in rows),
        logits_processor=[force_chosen_tokens],
        stopping_criteria=[finished_rows],
    )


def _can_join(row: Row, batch: list[Row], budget: int) -> bool:
    longest = batch[0]
    # With one limit for the whole batch, no row is carried past the model's last position.
    if row.max_new_tokens != longest.max_new_tokens:
        return False
    return (len(batch) + 1) * longest.max_length <= budget


def batches(rows: list[Row], budget: int) -> list[list[Row]]:
    """Each batch is within `budget` tokens, padding included, and starts with its longest row."""
    made: list[list[Row]] = []
    for row in sorted(rows, key=lambda row: (row.max_new_tokens, -len(row.prompt))):
        if made and _can_join(row, made[-1], budget):
            made[-1].append(row)
        else:
            made.append([row])
    return made


def decode(model: Any, rows: list[Row], budget: int) -> Iterator[Row]:
    for batch in batches(rows, budget):
        _generate(model, batch)
        yield from batch
