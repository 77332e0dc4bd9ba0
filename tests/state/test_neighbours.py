"""State that holds the objects of the libraries that servers use."""

import dataclasses
from datetime import datetime, timedelta
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import pytest
from support.states import STYLES, behaviour, build, make_class, round_trip

from sessionkit import SessionStore, StateError

messages = pytest.importorskip("langchain_core.messages")
chat = pytest.importorskip("openai.types.chat")
responses = pytest.importorskip("openai.types.responses")
np = pytest.importorskip("numpy")
pd = pytest.importorskip("pandas")

CALL = {"id": "1", "type": "function", "function": {"name": "add", "arguments": "{}"}}
REPLY = chat.ChatCompletionMessage(role="assistant", tool_calls=[CALL])


def kept(style, hint, value):
    cls = make_class(style, {"value": hint})
    back = round_trip(cls, round_trip(cls, build(cls, {"value": value})))
    return back["value"] if style == "typed_dict" else back.value


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("name", ["AnyMessage", "BaseMessage"])
def test_langchain_messages(style, name):
    usage = {"input_tokens": 1, "output_tokens": 2, "total_tokens": 3}
    history = [
        messages.SystemMessage("Be brief."),
        messages.HumanMessage([{"type": "text", "text": "Add."}, "Please."], name="ann"),
        messages.AIMessage(
            "", tool_calls=[{"name": "add", "args": {"a": 1}, "id": "1"}], usage_metadata=usage
        ),
        messages.ToolMessage("3", tool_call_id="1", artifact={"png": b"\x89\xff", "at": (1, 2)}),
        messages.AIMessageChunk("Thr"),
    ]
    back = kept(style, Annotated[list[getattr(messages, name)], "add_messages"], history)
    assert back == history
    assert behaviour(back) == behaviour(history)


@pytest.mark.parametrize("style", STYLES)
def test_openai_messages(style):
    history = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "1", "content": "3"},
        REPLY.model_dump(),
    ]
    if style != "pydantic":  # A model refuses its tool_calls of None.
        history.append(chat.ChatCompletionMessage(role="assistant", content="3").model_dump())
    assert kept(style, list[chat.ChatCompletionMessageParam], history) == history
    assert kept(style, list[chat.ChatCompletionMessage], [REPLY]) == [REPLY]


def test_openai_response_items():
    items = [
        {"role": "user", "content": "Add."},
        {"type": "function_call", "call_id": "1", "name": "add", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "3"},
    ]
    assert kept("dataclass", list[responses.ResponseInputItemParam], items) == items


def test_messages_that_pydantic_has_validated_are_not_used_up():
    cls = make_class("pydantic", {"history": list[chat.ChatCompletionMessageParam]})
    history = [{"role": "assistant", "tool_calls": [CALL]}]
    assert round_trip(cls, cls(history=history)).history == history


def test_a_wrong_message_is_refused_for_what_is_wrong_with_it():
    with pytest.raises(StateError, match=r"value\[0\]\['content'\]: expected str"):
        kept("dataclass", list[chat.ChatCompletionMessageParam], [{"role": "user", "content": 1}])


@pytest.mark.parametrize("style", STYLES)
def test_scalars_of_numpy_and_pandas_come_back_plain(style):
    frame = pd.DataFrame({"a": [1, 2]})
    paris = datetime(2026, 1, 1, 9, tzinfo=ZoneInfo("Europe/Paris"))
    for hint, value, expected in [
        (float, frame.a.mean(), 1.5),
        (float | None, np.float32(0.5), 0.5),
        (float, np.float64("nan"), float("nan")),
        (int, frame.a.sum(), 3),
        (bool, (frame.a > 0).all(), True),
        (int | bool | str, np.True_, True),
        (str, np.str_("a"), "a"),
        (dict[int, list[int]], {np.int64(1): [np.uint8(2)]}, {1: [2]}),
        (datetime, pd.Timestamp(paris), paris),
        (datetime, np.datetime64("2026-01-01", "ns"), datetime(2026, 1, 1)),
        (timedelta, pd.Timedelta(days=1), timedelta(1)),
        (Any, {"n": np.int64(1), "at": pd.Timestamp(paris)}, {"n": 1, "at": paris}),
        (pd.Timestamp, pd.Timestamp(paris), pd.Timestamp(paris)),
        (np.int64, np.int64(1), np.int64(1)),
    ]:
        assert behaviour(kept(style, hint, value)) == behaviour(expected)


@pytest.mark.parametrize(
    "value", [np.arange(2), pd.Series([1]), pd.NaT, pd.NA, pd.Timestamp(1)], ids=type
)
def test_what_would_lose_something_is_refused(value):
    with pytest.raises(StateError, match=r"state\['value'\]: this (numpy|pandas)\.\w+ cannot be"):
        SessionStore().create({"value": value})


def test_a_zone_of_dateutil_is_kept_by_name():
    zone = pytest.importorskip("dateutil.tz").gettz("Europe/Paris")
    cls = dataclasses.make_dataclass("Alarm", [("at", datetime)])
    back = round_trip(cls, cls(datetime(2026, 1, 1, 9, tzinfo=zone))).at
    assert (back + timedelta(days=180)).isoformat() == "2026-06-30T09:00:00+02:00"
