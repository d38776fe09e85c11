from common import AGREES, FOLDER, OPTIONS, RESUMES, SOURCE, report, script
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from narrows.adapters.langchain import tools


class Model(BaseChatModel):
    _llm_type = property(lambda self: "scripted")

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, **options):
        step = script([each.content for each in messages if isinstance(each, ToolMessage)])
        calls = [] if isinstance(step, str) else [dict(zip(("id", "name", "args"), step, strict=True))]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("" if calls else step, tool_calls=calls))])


with SqliteSaver.from_conn_string(str(FOLDER / "graph.db")) as saver:
    agent = create_agent(Model(), tools(*SOURCE, **OPTIONS), checkpointer=saver)
    given = Command(resume=AGREES) if RESUMES else {"messages": "Pay what is owed."}
    result = agent.invoke(given, {"configurable": {"thread_id": "one"}})
if "__interrupt__" in result:
    report(paused=result["__interrupt__"][0].value)
else:
    report(said=result["messages"][-1].content)
