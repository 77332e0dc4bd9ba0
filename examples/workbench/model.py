"""The workbench's model: a table from a CSV file, or from a JSON list of objects."""

from __future__ import annotations

import csv
import json
import random
import time
from pathlib import Path

from attrs import Factory, define


def _as_text(row: object) -> dict[str, str]:
    if not isinstance(row, dict) or None in row:
        raise ValueError("it must be a list of objects, or CSV with a header over every column")
    return {name: "" if value is None else str(value) for name, value in row.items()}


@define
class Model:
    rows: list[dict[str, str]] = Factory(list)

    @classmethod
    def load(cls, path: Path) -> Model:
        """Raises `ValueError` for a file that is no table."""
        is_json = path.suffix.lower() == ".json"
        with path.open(encoding="utf-8-sig", newline="") as file:
            try:
                rows = json.load(file) if is_json else list(csv.DictReader(file))
            except csv.Error as error:
                raise ValueError(error) from error
        if not isinstance(rows, list):
            raise ValueError("it must be a list of objects")
        return cls([_as_text(row) for row in rows])

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(self.rows), encoding="utf-8")

    def numbers(self, column: str) -> list[float]:
        """A column's values, or none if any is not a number."""
        try:
            return [float(row[column]) for row in self.rows if row.get(column)]
        except ValueError:
            return []


def resample(numbers: list[float], seconds: float) -> dict[str, float]:
    """Estimate the mean by drawing from `numbers` for that long."""
    deadline = time.monotonic() + seconds
    total = 0.0
    draws = 0
    while not draws or time.monotonic() < deadline:
        total += sum(random.choices(numbers, k=100))
        draws += 100
        time.sleep(0.001)
    return {"mean": total / draws, "draws": draws}
