"""`by_project` with real stdio servers under stand-in agents."""

import pytest
from support.agents import Agent
from support.processes import long, on


@pytest.fixture
def start(place):
    def start(agent, name="server", namespace=place.namespace):
        return agent.start(
            "-m",
            "support.shop",
            "sdk",
            "stdio",
            "--backend",
            place.url,
            "--namespace",
            namespace,
            name=name,
        )

    return start


def add(agent, name="server"):
    return int(agent.call("add", name, item="tea"))


@on("sqlite", long("redis"), long("postgres"))
def test_two_live_servers_have_one_each_and_a_killed_one_resumes_its_own(start, children, tmp_path):
    first, second = (start(Agent(children, tmp_path)) for _ in range(2))
    assert [add(first), add(first), add(first), add(second)] == [1, 2, 3, 1]
    first.kill()
    second.kill()
    assert [add(start(first)), add(start(second))] == [4, 2]
    assert add(start(first, "another"), "another") == 1


@pytest.mark.long
@on("sqlite")
def test_a_new_host_takes_the_latest_session_whose_host_is_gone(start, children, tmp_path):
    older, newer, alive = (start(Agent(children, tmp_path)) for _ in range(3))
    assert [add(newer), add(older), add(newer), add(alive)] == [1, 1, 2, 1]
    older.quit()
    newer.quit()
    alive.kill()
    (tmp_path / "elsewhere").mkdir()
    assert add(start(Agent(children, tmp_path / "elsewhere"))) == 1
    assert add(start(Agent(children, tmp_path), namespace="another")) == 1
    assert [add(start(Agent(children, tmp_path))) for _ in range(3)] == [3, 2, 1]


@on("sqlite")
def test_the_record_of_an_ended_session_goes_with_its_host(start, children, tmp_path):
    for _ in range(2):
        agent = start(Agent(children, tmp_path))
        assert add(agent) == 1
        agent.call("end_session")
        agent.quit()
    assert len(list(tmp_path.rglob("projects/*/*.json"))) == 1
