"""Two agent windows in one project: real process trees, each with a stdio server."""

import json

from support.agents import Agent
from support.processes import COMMAND, sessionkit
from support.waiting import until

SERVER = ("-m", "support.shop", "sdk", "stdio", "--status", "shop")
STATUS = ("status", "shop", "--format", "{tool_calls} calls, {blocked} blocked")
SHELL = ("sh", "-c", '"$@"; exit', "sh")  # The `exit` keeps the shell between agent and server.


def test_each_window_sees_its_own_numbers_and_nobody_else_any(children, tmp_path):
    (tmp_path / "sub").mkdir()
    first = Agent(children, tmp_path).start(*SERVER, through=SHELL)
    second = Agent(children, tmp_path).start(*SERVER, through=("timeout", "600", *SHELL))
    silent = Agent(children, tmp_path).start(*SERVER)

    def line(agent):
        return agent.run(
            *SHELL,
            *COMMAND,
            *STATUS,
            stdin=json.dumps({"workspace": {"current_dir": f"{tmp_path}/sub"}}),
        )

    for _ in range(3):
        first.call("add", item="tea")
    assert until(lambda: line(first) == "3 calls, 0 blocked\n")
    assert line(second) == ""
    second.call("block")
    assert until(lambda: line(second) == "1 calls, 1 blocked\n")
    assert (line(first), line(silent), sessionkit(*STATUS, cwd=tmp_path)) == (
        "3 calls, 0 blocked\n",
        "",
        (0, "", ""),
    )
    assert sessionkit(*STATUS, "--latest", cwd=tmp_path)[1] == "1 calls, 1 blocked\n"
    under = [
        sessionkit(*STATUS, "--under", agent.process.pid, cwd=tmp_path)[1]
        for agent in (first, silent)
    ]
    assert under == ["3 calls, 0 blocked\n", ""]
