"""OpenAI's chat completions, answered by the fixed scripts in parts.py."""

import json
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from examples.sample import Refusal, Request, Response, as_json
from examples.scripted import parts
from examples.scripted.parts import Heard

RESPONDER, WRITER = "scripted-responder", "scripted-writer"
RATE_LIMITED, RETIRED = "scripted-rate-limited", "scripted-retired"


class Function(BaseModel):
    name: str


class Tool(BaseModel):
    id: str = ""
    function: Function


class Message(BaseModel):
    role: str
    content: str | None = None
    tool_calls: list[Tool] = []
    tool_call_id: str = ""


class Completion(BaseModel):
    model: str
    messages: list[Message]
    tools: list[Tool] = []


def environment(url: str) -> dict[str, str]:
    """Points the agent examples here. The address and the key go with the names, so no real provider is asked."""

    def named(*models: str) -> str:
        return ",".join(f"openai-chat:{model}" for model in models)

    return {
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_KEY": "unused",
        "INCIDENT_MODELS": named(RESPONDER),
        "DIGEST_MODELS": named(RATE_LIMITED, RETIRED, WRITER),
    }


def answer(request: Request) -> Response:
    if (request.method, request.path) != ("POST", ["v1", "chat", "completions"]):
        raise Refusal(404, "Only POST /v1/chat/completions is served.")
    asked = Completion.model_validate_json(request.body)
    if asked.model == RATE_LIMITED:
        limited = as_json({"error": "This scripted model is always rate limited, to show a fallback."}, 429)
        return replace(limited, headers={**limited.headers, "Retry-After": "3600"})
    if asked.model == RETIRED:
        raise Refusal(404, "This scripted model is always gone, to show a fallback.")
    if asked.model not in (RESPONDER, WRITER):
        raise Refusal(404, f"There is no scripted model {asked.model!r}.")
    try:
        move = (parts.respond if asked.model == RESPONDER else parts.write)(_heard(asked))
    except LookupError as error:
        raise Refusal(400, f"The script has no line for this conversation: {error!r}.") from None

    function = {"name": move.tool, "arguments": json.dumps(move.arguments)}
    call = {"id": f"call_{len(asked.messages)}", "type": "function", "function": function}
    message = {"role": "assistant", "content": move.saying or None, "tool_calls": [call]}
    sent, said = len(request.body) // 4, len(json.dumps(message)) // 4  # About four characters make a token.
    return as_json(
        {
            "id": "scripted",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": asked.model,
            "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}],
            "usage": {"prompt_tokens": sent, "completion_tokens": said, "total_tokens": sent + said},
        }
    )


def _heard(asked: Completion) -> Heard:
    heard = Heard(tools={tool.function.name for tool in asked.tools})
    called = {call.id: call.function.name for message in asked.messages for call in message.tool_calls}
    for message in asked.messages:
        if message.role in ("user", "tool"):
            for told in _objects(message.content or ""):
                heard.add(called.get(message.tool_call_id), told)
            heard.instructions = heard.instructions or (message.content or "").partition("\n")[0]
    return heard


def _objects(text: str) -> list[dict[str, Any]]:
    """Narrows sends each piece of evidence, and each result, as a line of JSON."""
    found = []
    for line in text.split("\n"):
        with suppress(ValueError):
            found.append(json.loads(line))
    return [each for each in found if isinstance(each, dict)]
