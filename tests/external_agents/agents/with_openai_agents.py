import asyncio
import json

from agents import Agent, Model, ModelResponse, Runner, RunState, Usage, set_tracing_disabled
from common import AGREES, FOLDER, OPTIONS, RESUMES, SOURCE, STATE, report, script
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

from narrows.adapters.openai_agents import ready, tools


class Scripted(Model):
    async def get_response(self, system_instructions, input, *others, **options):
        step = script([each["output"] for each in input if each.get("type") == "function_call_output"])
        if isinstance(step, str):
            text = ResponseOutputText(type="output_text", text=step, annotations=[])
            item = ResponseOutputMessage(
                id="last", type="message", role="assistant", status="completed", content=[text]
            )
        else:
            item = ResponseFunctionToolCall(
                type="function_call", call_id=step[0], name=step[1], arguments=json.dumps(step[2])
            )
        return ModelResponse(output=[item], usage=Usage(), response_id=None)

    def stream_response(self, *arguments, **options):
        raise NotImplementedError


async def main():
    pauses, conversation = [], FOLDER.name.partition("-")[0]
    gated = tools(*SOURCE, conversation=conversation, on_pause=pauses.append, **OPTIONS)
    agent = Agent(name="payer", model=Scripted(), tools=gated)
    given = "Pay what is owed."
    if RESUMES:
        state = await RunState.from_string(agent, STATE.read_text())
        if not AGREES:
            state.reject(state.get_interruptions()[0])
        given = await ready(state)
    result = await Runner.run(agent, given)
    if result.interruptions:
        STATE.write_text(result.to_state().to_string())
        report(paused=pauses[-1])
    else:
        report(said=result.final_output)


set_tracing_disabled(True)
asyncio.run(main())
