import asyncio

from common import AGREES, FOLDER, OPTIONS, RESUMES, SOURCE, report, script
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai.types import Content, FunctionCall, FunctionResponse, Part

from narrows.adapters.google_adk import ready, tools


class Scripted(BaseLlm):
    async def generate_content_async(self, request, stream=False):
        answers = [part.function_response for each in request.contents for part in each.parts if part.function_response]
        step = script([next(iter(answer.response.values())) for answer in answers])
        call = None if isinstance(step, str) else FunctionCall(id=step[0], name=step[1], args=step[2])
        yield LlmResponse(content=Content(role="model", parts=[Part(function_call=call) if call else Part(text=step)]))


async def main():
    pauses = []
    gated = tools(*SOURCE, on_pause=pauses.append, **OPTIONS)
    agent = LlmAgent(name="payer", model=Scripted(model="scripted"), tools=gated)
    sessions, where = SqliteSessionService(str(FOLDER / "sessions.db")), {"user_id": "one", "session_id": "one"}
    runner = Runner(app_name="bank", agent=agent, session_service=sessions, auto_create_session=True)
    if RESUMES and not AGREES:
        session = await sessions.get_session(app_name="bank", **where)
        asked = [call for event in session.events for call in event.get_function_calls()][-1]
        no = FunctionResponse(id=asked.id, name=asked.name, response={"confirmed": False})
        message = Content(role="user", parts=[Part(function_response=no)])
    elif RESUMES:
        message = await ready(gated, await sessions.get_session(app_name="bank", **where))
    else:
        message = Content(role="user", parts=[Part(text="Pay what is owed.")])
    events = [event async for event in runner.run_async(new_message=message, **where)] if message else []
    if pauses:
        report(paused=pauses[-1])
    else:
        report(said=events[-1].content.parts[0].text)


asyncio.run(main())
