import sys

import pytest
from support.clients import MODERN, connect, stdio
from support.processes import ROOT


@pytest.mark.long
def test_the_demo_prints_what_the_readme_shows(children):
    output = children.command(sys.executable, ROOT / "examples" / "demo.py").finish()
    assert "100 items in the cart" in output
    assert "reads ['Dear Ann', 'Get well soon']" in output
    assert "first result, 1, and the cart is still ['tea']" in output
    assert f"```text\n{output}```" in (ROOT / "README.md").read_text()


async def test_a_follow_up_question_sees_the_turns_of_the_session_that_it_names():
    async with connect(stdio(ROOT / "examples" / "answers.py"), mode=MODERN) as call:
        assert (
            await call("ask", question="What is the capital of Peru?", session_id="trip")
            == "The capital of Peru is Lima."
        )
        assert await call("ask", question="And its currency?") == "Which country do you mean?"
        assert (
            await call("ask", question="And its currency?", session_id="trip")
            == "The currency of Peru is the sol."
        )
        assert (
            await call("ask", question="And Japan?", session_id="trip")
            == "The currency of Japan is the yen."
        )
