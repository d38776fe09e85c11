"""A scripted model on loopback, which speaks OpenAI's chat completions and Anthropic's messages to the real SDKs."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Say:
    """A reply. Each call is a name and its arguments: a dict, or text to send as it is."""

    text: str = ""
    calls: list = field(default_factory=list)
    ids: list | None = None
    cut_off: bool = False
    thinking: tuple[str, str] | None = None
    tokens: tuple[int, int] | None = (1000, 100)


@dataclass
class Answer:
    """Any HTTP answer."""

    status: int
    body: object = field(default_factory=lambda: {"error": {"type": "error", "message": "Scripted."}})
    headers: dict = field(default_factory=dict)


def call(tool, /, **arguments):
    return Say(calls=[(tool, arguments)])


@dataclass
class Seen:
    """One request, in the same shape for both protocols."""

    body: dict

    @property
    def text(self):
        return json.dumps([self.body.get("system"), self.body["messages"]], ensure_ascii=False)

    @property
    def tools(self):
        return {(tool := each.get("function", each))["name"]: tool for each in self.body.get("tools", [])}

    @property
    def call_ids(self):
        openai = [each["id"] for message in self.body["messages"] for each in message.get("tool_calls") or []]
        return openai + [block["id"] for block in self.blocks if block["type"] == "tool_use"]

    @property
    def blocks(self):
        return [
            block
            for each in self.body["messages"]
            if isinstance(each.get("content"), list)
            for block in each["content"]
        ]

    @property
    def answered(self):
        """Each tool result, as its call's id and its text."""
        openai = [(each["tool_call_id"], each["content"]) for each in self.body["messages"] if each["role"] == "tool"]
        results = [block for block in self.blocks if block["type"] == "tool_result"]
        return openai + [(block["tool_use_id"], block["content"][0]["text"]) for block in results]

    @property
    def results(self):
        return [json.loads(text) if text.startswith("{") else text for _, text in self.answered]


class Scripted:
    """Each model's name has a script, whose items are a Say, text, an Answer, or a function of the Seen request.

    Like the real providers, it refuses a history in which calls and results do not pair off.
    """

    def __init__(self, protocol="openai"):
        self.protocol, self.scripts, self.requests = protocol, {}, []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"scripted": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    @property
    def environment(self):
        """With this, the names "openai-chat:NAME" and "anthropic:NAME" reach it."""
        urls = {"OPENAI_BASE_URL": f"{self.url}/v1", "ANTHROPIC_BASE_URL": self.url}
        return {**urls, "OPENAI_API_KEY": "unused", "ANTHROPIC_API_KEY": "unused"}

    def model(self, *script, name="scripted"):
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.anthropic import AnthropicProvider
        from pydantic_ai.providers.openai import OpenAIProvider

        self.scripts[name] = list(script)
        if self.protocol == "openai":
            return OpenAIChatModel(name, provider=OpenAIProvider(f"{self.url}/v1", "unused"))
        return AnthropicModel(name, provider=AnthropicProvider(base_url=self.url, api_key="unused"))

    def asked(self, name="scripted"):
        return [seen for seen in self.requests if seen.body["model"] == name]

    @property
    def last(self):
        return self.requests[-1]

    def answer(self, path, body):
        self.requests.append(seen := Seen(body))
        ids, script = seen.call_ids, self.scripts.get(body["model"])
        if not script or len(set(ids)) < len(ids) or ids != [each for each, _ in seen.answered]:
            return Answer(
                400, {"error": {"message": "Calls and results do not pair." if script else "No more script."}}
            )
        item = script.pop(0)
        item = item(seen) if callable(item) else item
        item = Say(item) if isinstance(item, str) else item
        if isinstance(item, Answer):
            return item
        return Answer(200, (_anthropic if "/messages" in path else _openai)(body["model"], item))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        answer = self.scripted.answer(self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        body = json.dumps(answer.body).encode()
        with suppress(ConnectionError):
            self.send_response(answer.status)
            for name, value in {
                "Content-Type": "application/json",
                "Content-Length": len(body),
                **answer.headers,
            }.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _calls(say):
    return [(id_, *each) for id_, each in zip(say.ids or ["same"] * len(say.calls), say.calls, strict=True)]


def _openai(model, say):
    calls = [
        {
            "id": id_,
            "type": "function",
            "function": {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)},
        }
        for id_, name, given in _calls(say)
    ]
    message = {"role": "assistant", "content": say.text or None, **({"tool_calls": calls} if calls else {})}
    choice = {
        "index": 0,
        "message": message,
        "finish_reason": "length" if say.cut_off else "tool_calls" if calls else "stop",
    }
    usage = say.tokens and {
        "prompt_tokens": say.tokens[0],
        "completion_tokens": say.tokens[1],
        "total_tokens": sum(say.tokens),
    }
    return {
        "id": "r",
        "object": "chat.completion",
        "created": 1_790_000_000,
        "model": model,
        "choices": [choice],
        "usage": usage,
    }


def _anthropic(model, say):
    content = [{"type": "thinking", "thinking": say.thinking[0], "signature": say.thinking[1]}] if say.thinking else []
    content += [{"type": "text", "text": say.text}] if say.text else []
    content += [{"type": "tool_use", "id": id_, "name": name, "input": given} for id_, name, given in _calls(say)]
    stop = "max_tokens" if say.cut_off else "tool_use" if say.calls else "end_turn"
    usage = dict(zip(("input_tokens", "output_tokens"), say.tokens or (0, 0), strict=True))
    return {
        "id": "r",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": stop,
        "usage": usage,
    }
