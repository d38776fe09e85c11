"""A model on loopback that makes the tool calls that it is given, in the wire formats of three providers."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from queue import SimpleQueue

_RESULT_MARKS = ('"tool_result"', '_call_output"', '"functionResponse"')


class ScriptedModel:
    """Keeps each turn of a client waiting until the test says which tool to call."""

    def __init__(self):
        self._calls, self._numbers, self.turns = SimpleQueue(), count(1), []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def call(self, tool, given):
        self._calls.put((f"call_{next(self._numbers)}", tool, given))

    def finish(self):
        self._calls.put(None)

    def answer(self, request):
        """Return the turn's tool call, or None for plain words. A request that offers no tools is not a turn."""
        if not request.get("tools"):
            return None
        self.turns.append(request)
        return self._calls.get()

    @property
    def last_result(self):
        """What the client said of the latest call, as JSON."""
        request = self.turns[-1]
        messages = map(json.dumps, request.get("messages") or request.get("input") or request["contents"])
        return [text for text in messages if any(mark in text for mark in _RESULT_MARKS)][-1]

    def close(self):
        self.finish()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        formats = {"/v1/messages": _messages, "/v1/responses": _responses, ":streamGenerateContent": _gemini}
        path = self.path.partition("?")[0]
        events = next((events for ending, events in formats.items() if path.endswith(ending)), None)
        if events is None:
            self.send_error(404)
            return
        body = ""
        for event in events(self.server.model.answer(request)):
            body += (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
        # The last turn is answered after the test has ended its client.
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def _messages(call):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{call and call[0]}", "type": "message", "role": "assistant", "model": "scripted"}
    if call:
        block = {"type": "tool_use", "id": call[0], "name": call[1], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[2])}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage}
    yield {"type": "message_stop"}


def _responses(call):
    if not call:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    elif isinstance(call[2], str):
        item = {"type": "custom_tool_call", "call_id": call[0], "name": call[1], "input": call[2]}
    else:
        item = {"type": "function_call", "call_id": call[0], "name": call[1], "arguments": json.dumps(call[2])}
    yield {"type": "response.created", "response": {"id": "response"}}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": "response"}}


def _gemini(call):
    part = {"functionCall": {"name": call[1], "args": call[2]}} if call else {"text": "Done."}
    yield {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
