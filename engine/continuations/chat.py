"""A conversation as OpenAI's chat messages."""

from collections.abc import Sequence

from engine.agent import prompts
from engine.agent.entries import Entry, Part, Reply, Result, Summary
from engine.agent.prompts import Message
from narrows.codec import Arguments


def messages(entries: Sequence[Entry]) -> list[Arguments]:
    """What the model would next be shown."""
    summarised = max((at for at, entry in enumerate(entries) if isinstance(entry, Summary)), default=0)
    shown = [entries[0], *entries[summarised:]] if summarised else entries
    return [_message(message) for message in prompts.messages(shown)]


def tool_call(call: Part) -> Arguments:
    # Providers refuse a history with broken arguments. The call's result quotes them instead.
    return {
        "id": call.id,
        "type": "function",
        "function": {"name": call.name, "arguments": "{}" if call.fault else call.text},
    }


def _message(message: Message) -> Arguments:
    if isinstance(message, Result):
        return {"role": "tool", "tool_call_id": message.call, "content": message.text}
    if isinstance(message, Reply):
        said: Arguments = {"role": "assistant", "content": message.text or None}
        return {**said, "tool_calls": [tool_call(call) for call in message.calls]} if message.calls else said
    return {"role": message.role, "content": message.text}
