"""Real Redis servers on free loopback ports. SESSIONKIT_TEST_REDIS names another program, such as valkey-server."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

from support.waiting import free_port, until

PROGRAM = shutil.which(os.environ.get("SESSIONKIT_TEST_REDIS", "redis-server")) or shutil.which(
    "valkey-server"
)
MISSING = "needs redis-server: `apt install redis-server`, `brew install redis`, or set SESSIONKIT_TEST_REDIS"


class RedisServer:
    def __init__(self, directory, *options, password=None):
        self.directory, self.port, self.password = Path(directory), free_port(), password
        self.directory.mkdir(parents=True, exist_ok=True)
        self.options = [*options, *(["--requirepass", password] if password else [])]
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}"
        self.start()

    def start(self):
        import redis

        command = [
            PROGRAM,
            "--port",
            str(self.port),
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            *self.options,
        ]
        self.process = subprocess.Popen(command, cwd=self.directory, stdout=subprocess.DEVNULL)
        self.client = redis.Redis.from_url(self.url)
        until(self.client.ping, ignoring=redis.RedisError)

    def stop(self):
        self.client.close()
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


def start_cluster(directory, stack):
    """Three shards. Return one of them."""
    buses = [str(free_port()) for _ in range(3)]
    nodes = [
        stack.enter_context(
            RedisServer(directory / bus, "--cluster-enabled", "yes", "--cluster-port", bus)
        )
        for bus in buses
    ]
    for node, bus, slots in zip(
        nodes, buses, [(0, 5000), (5001, 11000), (11001, 16383)], strict=True
    ):
        node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
        nodes[0].client.execute_command("CLUSTER", "MEET", "127.0.0.1", node.port, bus)
    until(
        lambda: all(
            "cluster_state:ok" in str(node.client.execute_command("CLUSTER", "INFO"))
            for node in nodes
        )
    )
    return nodes[0]
