"""Answers questions from a few facts. A follow-up sees the recent turns of the named session."""

import re

from mcp.server.mcpserver import MCPServer

from sessionkit import Session, SessionConfig, SessionStore, Turn
from sessionkit.adapters import by_name
from sessionkit.adapters.mcp import SessionAdapter

FACTS = {
    "france": {"capital": "Paris", "currency": "the euro"},
    "japan": {"capital": "Tokyo", "currency": "the yen"},
    "peru": {"capital": "Lima", "currency": "the sol"},
}

server = MCPServer("answers")
sessions = SessionAdapter(SessionStore(SessionConfig(max_turns_per_session=20)), identify=[by_name])
sessions.install(server)


def answer(question: str, earlier: list[Turn]) -> str:
    """Fill in what a question leaves out from earlier ones, as a prompt to a model would."""
    texts = [question, *(turn.question for turn in reversed(earlier))]
    words = [word for text in texts for word in re.findall(r"\w+", text.lower())]
    country = next((word for word in words if word in FACTS), None)
    if country is None:
        return "Which country do you mean?"
    topic = next((word for word in words if word in FACTS[country]), None)
    if topic is None:
        return "Ask for its capital or its currency."
    return f"The {topic} of {country.title()} is {FACTS[country][topic]}."


@server.tool()
@sessions.inject(readonly=True)
def ask(question: str, session: Session) -> str:
    """Ask about a country. Use one session_id for each line of questions."""
    reply = answer(question, session.recent_history(5, max_chars=4000))
    session.record(question, reply)
    return reply


if __name__ == "__main__":
    server.run()
