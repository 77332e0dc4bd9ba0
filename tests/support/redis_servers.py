"""Real Redis servers on free loopback ports.

SESSIONKIT_TEST_REDIS names another program, such as valkey-server.
"""

import os
import shutil
import signal
import subprocess
from functools import cached_property
from itertools import combinations
from pathlib import Path

from support.waiting import free_port, until

PROGRAM = shutil.which(os.environ.get("SESSIONKIT_TEST_REDIS", "redis-server")) or shutil.which(
    "valkey-server"
)
MISSING = (
    "needs redis-server: `apt install redis-server`, `brew install redis`, "
    "or set SESSIONKIT_TEST_REDIS"
)


class RedisServer:
    def __init__(self, directory, *options, password=None):
        self.directory, self.port, self.password = Path(directory), free_port(), password
        self.directory.mkdir(parents=True, exist_ok=True)
        self.options = [*options, *(["--requirepass", password] if password else [])]
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}"
        self.start()

    def command(self):
        address = ["--port", str(self.port), "--bind", "127.0.0.1"]
        return [PROGRAM, *address, "--save", "", "--repl-diskless-sync-delay", "0", *self.options]

    def start(self):
        import redis

        command = self.command()
        self.process = subprocess.Popen(command, cwd=self.directory, stdout=subprocess.DEVNULL)
        self.client = redis.Redis.from_url(self.url)
        until(self.client.ping, ignoring=redis.RedisError)

    def stop(self):
        self.client.close()
        self.thaw()
        self.process.terminate()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def start_replica(self, directory):
        replica = RedisServer(directory, "--replicaof", "127.0.0.1", str(self.port))
        until(lambda: self.client.info("replication").get("slave0", {}).get("state") == "online")
        until(lambda: replica.replication("master_link_status") == "up")
        return replica

    def replication(self, name):
        return self.client.info("replication")[name]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        self.kill()  # A clean stop waits for the server's next tick.


class Sentinel(RedisServer):
    """Watches `primary` under the name "main", and decides by itself."""

    def __init__(self, directory, primary, *, down_after=500):
        self.primary, self.down_after = primary, down_after
        super().__init__(directory)

    def command(self):
        settings = self.directory / "sentinel.conf"
        settings.write_text(
            f"port {self.port}\nbind 127.0.0.1\n"
            f"sentinel monitor main 127.0.0.1 {self.primary.port} 1\n"
            f"sentinel down-after-milliseconds main {self.down_after}\n"
            "sentinel failover-timeout main 3000\n"
        )
        return [PROGRAM, settings, "--sentinel"]


class ClusterNode(RedisServer):
    def __init__(self, directory, *options):
        self.bus = str(free_port())
        cluster = ["--cluster-enabled", "yes", "--cluster-port", self.bus]
        super().__init__(directory / self.bus, *cluster, *options)
        self.id = self.cluster("MYID").decode()

    def cluster(self, *words):
        return self.client.execute_command("CLUSTER", *words)

    @cached_property
    def cluster_client(self):
        import redis

        return redis.RedisCluster.from_url(self.url)

    @cached_property
    def commands(self):
        return self.cluster_client.command()


def start_cluster(directory, stack, *options, slots=((0, 5000), (5001, 11000), (11001, 16383))):
    """A primary for each range of slots, which may be empty. Return the first, with `nodes`."""
    nodes = [stack.enter_context(ClusterNode(directory, *options)) for _ in slots]
    for epoch, (node, own) in enumerate(zip(nodes, slots, strict=True), start=1):
        node.cluster("SET-CONFIG-EPOCH", epoch)
        if own:
            node.cluster("ADDSLOTSRANGE", *own)
    for node, other in combinations(nodes, 2):
        node.cluster("MEET", "127.0.0.1", other.port, other.bus)
    until(lambda: all("cluster_state:ok" in str(node.cluster("INFO")) for node in nodes))
    nodes[0].nodes = nodes
    return nodes[0]


def reshard(source, target, count):
    """Move the first `count` slots of `source`, as an operator would."""
    program = Path(PROGRAM).with_name(Path(PROGRAM).name.replace("server", "cli"))
    cluster = [program, "--cluster"]
    address = f"127.0.0.1:{source.port}"
    until(lambda: not subprocess.run([*cluster, "check", address], capture_output=True).returncode)
    move = ["--cluster-from", source.id, "--cluster-to", target.id, "--cluster-slots", str(count)]
    subprocess.run(
        [*cluster, "reshard", address, *move, "--cluster-yes"], check=True, capture_output=True
    )
