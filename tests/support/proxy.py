"""A TCP proxy on loopback that delays, cuts and redirects the traffic to a test's own server."""

import asyncio
import threading
from contextlib import suppress


class Proxy:
    """Listens on `port`, and passes everything to `target`, another port on loopback.

    Set `request_delay` or `reply_delay`, in seconds, at any time. Like a long cable, they add
    latency and do not limit throughput. A request that is under way arrives even if its sender has
    hung up. `cuts` counts the replies that were cut.
    """

    def __init__(self, target, *, request_delay=0.0, reply_delay=0.0):
        self.target = target
        self.request_delay = request_delay
        self.reply_delay = reply_delay
        self.cuts = 0
        self._cuts_due = []
        self._writers = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._server = self._run(asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=1024))
        self.port = self._server.sockets[0].getsockname()[1]

    def cut_reply(self, *, to=b"", keep=0):
        """Hang up in place of the next reply to a request that contains `to`.

        The first `keep` bytes of the reply still arrive. Each call cuts one reply.
        """
        self._cuts_due.append((to, keep))

    def switch(self, target):
        """Send new connections to another port. Those that are open stay where they are."""
        self.target = target

    def hang_up(self):
        """Close every open connection."""
        self._run(self._hang_up())

    def close(self):
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _hang_up(self):
        for writer in self._writers:
            writer.transport.abort()

    async def _stop(self):
        self._server.close()
        await self._hang_up()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    async def _serve(self, from_client, to_client):
        try:
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self.target)
        except OSError:
            to_client.close()
            return
        kept = []  # How much to keep of the next reply, if it is to be cut.

        def on_request(data):
            due = next((cut for cut in self._cuts_due if cut[0] in data), None)
            if due and not kept:
                self._cuts_due.remove(due)
                kept.append(due[1])
            return data, self.request_delay, False

        def on_reply(data):
            if not kept:
                return data, self.reply_delay, False
            self.cuts += 1
            return data[: kept[0]], self.reply_delay, True

        self._writers |= {to_client, to_server}
        if not self._server.is_serving():
            await self._hang_up()
        await asyncio.gather(
            self._pass_on(from_client, to_server, on_request),
            self._pass_on(from_server, to_client, on_reply),
        )
        self._writers -= {to_client, to_server}

    async def _pass_on(self, reader, writer, decide):
        under_way = asyncio.Queue()
        delivery = asyncio.create_task(self._deliver(under_way, writer))
        is_last = False
        with suppress(OSError):
            while not is_last and (data := await reader.read(2**18)):
                data, delay, is_last = decide(data)
                under_way.put_nowait((self._loop.time() + delay, data))
        under_way.put_nowait(None)
        await delivery

    async def _deliver(self, under_way, writer):
        while piece := await under_way.get():
            due, data = piece
            if (wait := due - self._loop.time()) > 0:
                await asyncio.sleep(wait)
            if not writer.is_closing():
                writer.write(data)
        writer.close()
