"""A process can set its providers only once, so each test has a process of its own."""

import json

import pytest

pytest.importorskip("opentelemetry.sdk")


def observed_calls():
    import asyncio
    import contextlib
    import json
    import logging

    from opentelemetry import metrics, trace
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    from sessionkit import SessionConfig, SessionError, SessionStore
    from sessionkit.testing import ManualClock

    logging.basicConfig(filename="log.txt", level=logging.DEBUG)
    clock = ManualClock()
    config = SessionConfig(max_sessions=2, ttl=60)
    store = SessionStore(config, backend="sqlite:///s.db", clock=clock, on_end=lambda _: 1 / 0)
    view = store.for_owner("secret-ann")
    with view.open("secret-id"):  # Before anybody listens.
        pass

    spans, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    trace.set_tracer_provider(provider)
    metrics.set_meter_provider(MeterProvider(metric_readers=[reader]))

    async def tool():
        with provider.get_tracer("framework").start_as_current_span("tool"):
            async with view.open("secret-id") as session:
                session.state["secret-field"] = "secret-value"
                return session.key

    key = asyncio.run(tool())
    with contextlib.suppress(SessionError), view.open("secret-none", create=False):
        pass
    with contextlib.suppress(KeyError), view.open("secret-id", readonly=True):
        view.delete("secret-id")
        raise KeyError("secret-value")
    for _ in range(3):
        view.create()
    clock.advance(61)
    store.prune()
    found = [json.loads(span.to_json()) for span in spans.get_finished_spans()]
    print(json.dumps([key, found, json.loads(reader.get_metrics_data().to_json())]))


def test_spans_metrics_and_logs_tell_what_happened_and_give_nothing_away(children, tmp_path):
    output = children.run(observed_calls).finish()
    key, spans, measured = json.loads(output)

    opened, committed, tool, refused, failed = spans
    assert [opened["name"], committed["name"]] == ["sessionkit.open", "sessionkit.commit"]
    assert opened["parent_id"] == committed["parent_id"] == tool["context"]["span_id"]
    assert committed["attributes"] == {
        "session.id": key,
        "db.system.name": "sqlite",
        "sessionkit.namespace": "default",
    }
    assert refused["status"] == {"status_code": "ERROR"}
    assert refused["attributes"]["error.type"] == "SessionNotFound"
    assert failed["name"] == "sessionkit.open"

    (scope,) = measured["resource_metrics"][0]["scope_metrics"]
    points = {metric["name"]: metric["data"]["data_points"] for metric in scope["metrics"]}
    ended = {p["attributes"]["reason"]: p["value"] for p in points["sessionkit.sessions.ended"]}
    assert ended == {"deleted": 1, "evicted": 1, "expired": 2}
    assert points["sessionkit.lock.wait"][0]["count"] == 2  # The block and the deletion.
    assert points["sessionkit.state.size"][0]["count"] == 4

    log = (tmp_path / "log.txt").read_text()
    assert f"on_end failed for the session with the key {key}" in log
    assert f"Releasing session {key}" in log
    assert "secret-" not in output + log and "ses_" not in output + log


def gauged_stores():
    import json
    import logging
    import os
    import sys
    import threading

    from opentelemetry import metrics
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader

    from sessionkit import SessionStore
    from sessionkit.backends import MemoryBackend

    class Failing(MemoryBackend):
        before_counting = staticmethod(lambda: None)

        def counters(self, *arguments):
            self.before_counting()
            return super().counters(*arguments)

    def show():
        (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
        gauges = [each for each in scope.metrics if type(each.data).__name__ == "Gauge"]
        points = [(each.name, point) for each in gauges for point in each.data.data_points]
        print(
            json.dumps({f"{p.attributes['sessionkit.namespace']} {n}": p.value for n, p in points})
        )

    logging.basicConfig(stream=sys.stdout)
    metrics.set_meter_provider(MeterProvider(metric_readers=[reader := InMemoryMetricReader()]))
    twins = [SessionStore(backend="sqlite:///s.db", namespace="shop") for _ in range(2)]
    other = SessionStore(backend=(failing := Failing()), namespace="other")
    unused = SessionStore(backend="sqlite:///s.db", namespace="unused")
    for store in (*twins, other):
        with store.open(os.urandom(8).hex()) as session:
            session.blobs.put("a", bytes(100))
    show()
    for failing.before_counting in (lambda: 1 / 0, threading.Event().wait):
        show()
    for store in (*twins, unused):
        store.close()
    show()


def test_gauges_count_each_namespace_once_and_leave_out_what_fails_hangs_or_is_closed(children):
    shop = {"shop sessionkit.sessions.stored": 2, "shop sessionkit.sessions.size": 200}
    other = {"other sessionkit.sessions.stored": 1, "other sessionkit.sessions.size": 100}
    lines = children.run(gauged_stores).finish().splitlines()
    assert list(map(json.loads, lines)) == [shop | other, shop, shop, {}]


def tool_call():
    import asyncio
    import json

    from mcp.server.mcpserver import MCPServer
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    from support.clients import connect

    from sessionkit import Session, SessionStore
    from sessionkit.adapters.mcp import SessionAdapter

    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    trace.set_tracer_provider(provider)
    server, store = MCPServer("shop"), SessionStore(backend="sqlite:///s.db")
    sessions = SessionAdapter(store)

    @server.tool()
    @sessions.inject
    def plain(session: Session) -> int:
        return 1

    @server.tool()
    @sessions.inject
    async def awaited(session: Session) -> int:
        return 1

    async def main():
        async with connect(server) as call:
            for tool in ("plain", "awaited"):
                await call(tool, session_id=store.create())

    asyncio.run(main())
    names = {span.context.span_id: span.name for span in spans.get_finished_spans()}
    ours = [span for span in spans.get_finished_spans() if span.name.startswith("sessionkit")]
    print(json.dumps([[span.name, names[span.parent.span_id]] for span in ours]))


@pytest.mark.sdk2
def test_spans_sit_under_the_frameworks_span_of_the_tool(children):
    pytest.importorskip("mcp.server.mcpserver")
    assert json.loads(children.run(tool_call).finish()) == [
        [f"sessionkit.{step}", f"tools/call {tool}"]
        for tool in ("plain", "awaited")
        for step in ("open", "commit")
    ]


def unobserved_call():
    import sys

    from sessionkit import SessionStore

    with SessionStore().open("a") as session:
        session.state["n"] = 1
    print(*sys.modules)


def test_a_store_imports_neither_telemetry_nor_encryption_of_its_own_accord(children):
    loaded = children.run(unobserved_call).finish().split()
    assert "sessionkit._engine._telemetry" in loaded
    assert not {"opentelemetry", "cryptography"} & set(loaded)
