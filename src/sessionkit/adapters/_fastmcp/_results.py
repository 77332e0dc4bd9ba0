"""A tool's results in FastMCP's terms."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from fastmcp.exceptions import ToolError
from fastmcp.tools import Tool, ToolResult
from jsonschema import Draft202012Validator  # type: ignore[import-untyped]
from mcp.types import CallToolResult
from referencing import Registry

from .._replay import ResultFormat


@lru_cache(maxsize=1024)
def _validator(schema: str) -> Any:
    return Draft202012Validator(json.loads(schema), registry=Registry())  # It fetches no `$ref`.


class Results(ResultFormat):
    """Checks a result, and keeps it as the message that FastMCP makes of it."""

    def __init__(self, tool: Tool) -> None:
        self._tool = tool

    def check(self, result: Any) -> None:
        """FastMCP leaves the output schema to the SDK or the client, who look after the commit."""
        schema = self._tool.output_schema
        is_unfinished = type(result).__name__.startswith(("InputRequired", "CreateTask"))
        if schema is None or is_unfinished or isinstance(result, Iterator):
            return
        result = self._tool.convert_result(result)
        validator = _validator(json.dumps(schema))
        if not result.is_error and not validator.is_valid(result.structured_content):
            raise ToolError(f"The result of {self._tool.name} does not fit its output schema.")

    def dump(self, result: Any) -> dict[str, Any]:
        result = self._tool.convert_result(result)
        message = {
            "content": [each.model_dump(mode="json", by_alias=True) for each in result.content],
            "structuredContent": result.structured_content,
            "_meta": result.meta,
        }
        self.load(message)  # Raises for what would not come back.
        return message

    def load(self, stored: dict[str, Any]) -> ToolResult:
        content = CallToolResult.model_validate(stored).content
        return ToolResult(content, stored.get("structuredContent"), stored.get("_meta"))
