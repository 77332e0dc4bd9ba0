"""Results in FastMCP's terms, for answering a repeated call."""

from typing import Any

from fastmcp.tools import Tool, ToolResult
from mcp.types import CallToolResult


class Results:
    """Keeps a result as the message that FastMCP makes of it."""

    def __init__(self, tool: Tool | None) -> None:
        self._tool = tool  # None if results come converted.

    def dump(self, result: Any) -> dict[str, Any]:
        result = self._tool.convert_result(result) if self._tool else result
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
