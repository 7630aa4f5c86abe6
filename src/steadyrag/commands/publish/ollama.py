"""An Ollama Modelfile. Ollama's templates are Go's, so one is pieced together from what the chat template writes."""

import json
import logging
import re

from jinja2 import Environment, meta

from steadyrag.commands.publish import gguf
from steadyrag.errors import InputError
from steadyrag.models.chat import Chat
from steadyrag.prompts import Prompt
from steadyrag.records import Question

log = logging.getLogger(__name__)

_MARKER = "zzyzx"


def modelfile(chat: Chat, max_length: int, is_logged: bool = False, has_tools: bool = False) -> str:
    """Always of the merged model, since current versions of Ollama load no adapter."""
    lines = [f"FROM ./{gguf.MERGED}"]
    if has_tools:  # A template of ours would drop them.
        lines.append("# Ollama takes the template, with its tools, from the model's file.")
    elif template := _template(chat):
        lines.append(f'TEMPLATE """{template}"""')
    else:
        log.warning(
            "Warning: the model's chat template cannot be written for Ollama, so the Modelfile has no TEMPLATE."
        )
    if system := _constant_system_prompt(chat.with_prompt(Prompt(chat.prompt.over_logged)) if is_logged else chat):
        lines.append(f'SYSTEM """{system}"""')
    # Ollama's defaults sample, and penalise an answer for repeating the words of its passage.
    parameters = {"temperature": 0, "repeat_penalty": 1, "num_ctx": max_length}
    lines += [f"PARAMETER {name} {value}" for name, value in parameters.items()]
    return "\n".join([*lines, f'PARAMETER stop "{chat.tokenizer.decode([chat.end_of_turn])}"', ""])


def _constant_system_prompt(chat: Chat) -> str | None:
    """Ollama uses it for a request that brings none."""
    source = chat.prompt.system_prompt
    if not source or meta.find_undeclared_variables(Environment().parse(source)) - {"system_message"}:
        return None
    text = chat.messages(Question("", "?"))[0]
    return text["content"] if text["role"] == "system" and not re.search(r'"""|"$', text["content"]) else None


def _between(chat: Chat, *roles: str) -> list[str] | None:
    """The texts that stand before, between and after the messages of such a conversation."""
    try:
        pieces = chat.render([{"role": role, "content": _MARKER} for role in roles]).split(_MARKER)
    except InputError:
        return None
    if chat.tokenizer("a")["input_ids"][0] == chat.tokenizer.bos_token_id:  # Ollama adds that token itself.
        pieces[0] = pieces[0].removeprefix(chat.tokenizer.bos_token)
    return pieces if len(pieces) == len(roles) + 1 else None


def _template(chat: Chat) -> str | None:
    """None where a turn's frame depends on more than its role and that of the turn before."""
    exchange = ("user", "assistant")
    bare, framed = _between(chat, *exchange, "user"), _between(chat, "system", "user")
    if bare is None or (framed is None and chat.prompt.system_prompt):
        return None
    start, to_reply, to_question, end = bare
    middle = [to_reply, to_question] * 2
    if _between(chat, "user") != [start, end] or _between(chat, *exchange * 2, "user") != [start, *middle, end]:
        return None
    before_system, after_system = framed[:2] if framed else (start, "\n\n")
    if framed and _between(chat, "system", *exchange * 2, "user") != [before_system, after_system, *middle, end]:
        return None
    return (
        "{{ range $i, $turn := .Messages }}"
        f'{{{{ if eq .Role "system" }}}}{_go(before_system)}{{{{ .Content }}}}{_go(after_system)}'
        f'{{{{ else if eq .Role "user" }}}}{{{{ if eq $i 0 }}}}{_go(start)}{{{{ end }}}}{{{{ .Content }}}}'
        f"{{{{ if eq (len (slice $.Messages $i)) 1 }}}}{_go(end)}{{{{ else }}}}{_go(to_reply)}{{{{ end }}}}"
        f"{{{{ else }}}}{{{{ .Content }}}}{_go(to_question)}{{{{ end }}}}"
        "{{ end }}"
    )


def _go(text: str) -> str:
    """As a string literal, so that nothing in it is read as an action or ends the Modelfile's quotes."""
    return f"{{{{ {json.dumps(text, ensure_ascii=False)} }}}}" if text else ""
