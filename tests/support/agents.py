"""Stand-ins for an agent: a process that starts servers and runs commands when told to."""

import json
import sys


def agent():
    import json
    import subprocess
    import sys

    servers = {}
    for line in sys.stdin:
        verb, name, argument = json.loads(line)
        answer = None
        if verb == "start":
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            servers[name] = subprocess.Popen(argument, text=True, start_new_session=True, **pipes)
        elif verb == "send":
            print(json.dumps(argument), file=servers[name].stdin, flush=True)
            answer = json.loads(servers[name].stdout.readline()) if "id" in argument else None
        elif verb == "kill":
            servers[name].kill()
            servers[name].wait()
        else:
            answer = subprocess.run(
                argument, input=name, text=True, stdout=subprocess.PIPE, check=True
            ).stdout
        print(json.dumps(answer))
    for server in servers.values():
        server.communicate()


class Agent:
    """Speaks just enough MCP to call a tool over stdio."""

    def __init__(self, children, cwd):
        self.process = children.run(agent, cwd=cwd)
        children.callback(self.quit)

    def _ask(self, verb, name, argument=None):
        self.process.tell(json.dumps([verb, name, argument]))
        return json.loads(self.process.hear())

    def start(self, *arguments, name="server", through=()):
        self._ask("start", name, [*through, sys.executable, *arguments])
        hello = {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": {"name": "agent", "version": "1"},
        }
        self._ask(
            "send", name, {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}
        )
        self._ask("send", name, {"jsonrpc": "2.0", "method": "notifications/initialized"})
        return self

    def call(self, tool, name="server", **arguments):
        request = {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": {"name": tool, "arguments": arguments},
        }
        return self._ask("send", name, request)["result"]["content"][0]["text"]

    def kill(self, name="server"):
        self._ask("kill", name)

    def run(self, *command, stdin=""):
        return self._ask("run", stdin, command)

    def quit(self):
        if self.process.poll() is None:
            self.process.finish()
