"""Whether a model thinks before it answers, and which of vLLM's parsers reads its thinking.

The config does not say. One family has models that think and others that do not, and with a
parser, the whole answer of a model that does not think would be taken for thinking.
"""

import re

from shardlab.models.families import FAMILIES, UNKNOWN

_OF_R1 = re.compile(r"DeepSeek-R1|QwQ", re.IGNORECASE)  # R1 was distilled into other families
_THINKS = re.compile(r"Thinking|Reasoning", re.IGNORECASE)
_DOES_NOT_THINK = re.compile(r"\b(Instruct|Base|Coder|Embedding|Reranker)\b", re.IGNORECASE)


def _template_thinks(template: str) -> bool:
    """Others also mention thinking, but only to remove it from earlier turns."""
    opening_of_answer = template.rpartition("add_generation_prompt")[2]
    has_switch = "enable_thinking" in template or "reasoning_effort" in template
    return has_switch or "think" in opening_of_answer


def parser(model_type: str, name: str, chat_template: str) -> str | None:
    """The name decides where it is clear, then the chat template if there is one."""
    if _OF_R1.search(name):
        return "deepseek_r1"
    family = FAMILIES.get(model_type, UNKNOWN)
    if _THINKS.search(name):
        thinks = True
    elif _DOES_NOT_THINK.search(name):
        thinks = False
    elif chat_template:
        thinks = _template_thinks(chat_template)
    else:
        thinks = bool(re.search(family.thinking_names, name, re.IGNORECASE))
    return family.reasoning_parser if thinks else None
