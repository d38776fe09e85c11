import json

from common import AGREES, OPTIONS, RESUMES, SOURCE, STATE, report, script
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ModelMessagesTypeAdapter
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from narrows.adapters.pydantic_ai import tools


def model(messages, info):
    step = script([part.content for each in messages for part in each.parts if isinstance(part, ToolReturnPart)])
    return ModelResponse([TextPart(step) if isinstance(step, str) else ToolCallPart(step[1], step[2], step[0])])


agent = Agent(FunctionModel(model), tools=tools(*SOURCE, **OPTIONS), output_type=[str, DeferredToolRequests])
if RESUMES:
    saved = json.loads(STATE.read_text())
    history = ModelMessagesTypeAdapter.validate_json(saved["history"])
    answers = DeferredToolResults(approvals=dict.fromkeys(saved["paused"], AGREES))
    result = agent.run_sync(message_history=history, deferred_tool_results=answers)
else:
    result = agent.run_sync("Pay what is owed.")
if isinstance(result.output, DeferredToolRequests):
    STATE.write_text(json.dumps({"history": result.all_messages_json().decode(), "paused": result.output.metadata}))
    report(paused=next(iter(result.output.metadata.values())))
else:
    report(said=result.output)
