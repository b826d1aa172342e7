"""A LangGraph agent that reads the files of a folder, however many there are, with Memex embedded.

pip install langgraph langchain-openai
export OPENAI_API_KEY=...
python examples/langgraph_agent.py docs "Read every file, then tell me which port Memex listens on."
"""

import sys
import uuid
from pathlib import Path

from langchain_core.messages import BaseMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import memex


def run(folder: Path, task: str) -> str:
    files = {path.name: path for path in sorted(folder.iterdir()) if path.is_file()}

    @tool
    def read(path: str) -> str:
        """Read one of the files."""
        return files[path].read_text(errors="replace") if path in files else f"There is no file {path}."

    with memex.Middleware("./memex-data") as memory, memory.conversation(f"reader-{uuid.uuid4()}"):
        model = ChatOpenAI(model="gpt-5", http_client=memory.http_client()).bind_tools([read])

        def think(state: MessagesState) -> dict[str, list[BaseMessage]]:
            # The graph keeps every message, and needs no node that trims or summarises them.
            return {"messages": [model.invoke(state["messages"])]}

        graph = StateGraph(MessagesState)
        graph.add_node(think)
        graph.add_node("tools", ToolNode([read]))
        graph.add_edge(START, "think")
        graph.add_conditional_edges("think", tools_condition)
        graph.add_edge("tools", "think")
        opening = [("system", f"You can read these files: {', '.join(files)}"), ("user", task)]
        state = graph.compile().invoke({"messages": opening}, {"recursion_limit": 1000})
    return str(state["messages"][-1].text)


if __name__ == "__main__":
    print(run(Path(sys.argv[1]), sys.argv[2]))
