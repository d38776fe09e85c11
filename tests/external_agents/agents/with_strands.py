import json

from common import AGREES, FOLDER, OPTIONS, RESUMES, SOURCE, STATE, report, script
from strands import Agent
from strands.models import Model
from strands.session import SnapshotSessionManager
from strands.storage import LocalFileStorage

from narrows.adapters.strands import tools


class Scripted(Model):
    def get_config(self):
        return {}

    def update_config(self, **options):
        raise NotImplementedError

    def structured_output(self, *arguments, **options):
        raise NotImplementedError

    async def stream(self, messages, *others, **options):
        results = [block["toolResult"] for each in messages for block in each["content"] if "toolResult" in block]
        step = script([result["content"][0]["text"] for result in results])
        yield {"messageStart": {"role": "assistant"}}
        if isinstance(step, str):
            yield {"contentBlockDelta": {"delta": {"text": step}}}
        else:
            yield {"contentBlockStart": {"start": {"toolUse": {"toolUseId": step[0], "name": step[1]}}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(step[2])}}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn" if isinstance(step, str) else "tool_use"}}


session = SnapshotSessionManager("one", storage=LocalFileStorage(str(FOLDER)))
agent = Agent(Scripted(), tools=tools(*SOURCE, **OPTIONS), session_manager=session, callback_handler=None)
if RESUMES:
    result = agent(
        [{"interruptResponse": {"interruptId": each, "response": AGREES}} for each in STATE.read_text().split()]
    )
else:
    result = agent("Pay what is owed.")
if result.stop_reason == "interrupt":
    STATE.write_text(" ".join(each.id for each in result.interrupts))
    report(paused=result.interrupts[0].reason)
else:
    report(said=str(result).strip())
