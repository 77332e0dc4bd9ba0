"""A backend that passes each call on to a real one, noting it and, if told to, spoiling it."""

from sessionkit.backends import Backend


def _passed_on(name):
    def method(self, *arguments):
        self.calls.append(name)
        self.round_trips += 1
        call = getattr(self.real, name)
        result = self.spoil(call, *arguments) if name == "put" else call(*arguments)
        if name in ("scan", "walk"):
            self.records += len(result)
        elif name == "count":
            self.counted += result
        elif name in ("get", "put"):
            self.bytes += sum(map(len, (result[1] if name == "get" else result.parts).values()))
        return result

    return method


class Spy(Backend):
    """`spoil(put, namespace, write)` runs in place of each `put`."""

    get, put, scan, count = map(_passed_on, ("get", "put", "scan", "count"))
    walk, counters = map(_passed_on, ("walk", "counters"))
    set_alive, is_alive = map(_passed_on, ("set_alive", "is_alive"))

    def __init__(self, real):
        self.real, self.durable, self.lease = real, real.durable, real.lease
        self.directory, self.shards = real.directory, real.shards
        self.open, self.close = real.open, real.close
        self.behave()
        self.forget()

    def run_together(self, calls):
        self.round_trips -= len(calls) - 1
        return super().run_together(calls)

    def behave(self):
        self.spoil = lambda put, *arguments: put(*arguments)

    def forget(self):
        self.round_trips = 0
        self.calls, self.records, self.counted, self.bytes = [], 0, 0, 0
