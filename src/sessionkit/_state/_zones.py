"""Dates with times, and their zones, as text."""

import re
from datetime import datetime, time, timedelta, timezone, tzinfo
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

Moment = TypeVar("Moment", datetime, time)


def zone_key(zone: tzinfo | None) -> str | None:
    """The name of a zone such as Europe/Paris, or `None` for a fixed offset."""
    if isinstance(zone, ZoneInfo):
        return zone.key
    if zone is None or zone.utcoffset(None) is not None:
        return None
    # pytz and dateutil show the name only in their repr.
    found = re.search(r"(?:TzInfo '|/zoneinfo/)([\w/+-]+)'", repr(zone))
    return found[1] if found else None


def offset_name(zone: tzinfo | None) -> str | None:
    """The name that the author gave to a fixed offset, as in `timezone(offset, "IST")`."""
    if type(zone) is not timezone:
        return None
    name = zone.tzname(None)
    return None if name == timezone(zone.utcoffset(None)).tzname(None) else name


def offset_to_json(zone: timezone) -> list[object]:
    return [zone.utcoffset(None).total_seconds(), offset_name(zone)]


def offset_from_json(stored: list[Any]) -> timezone:
    seconds, name = stored
    offset = timedelta(seconds=seconds)
    return timezone(offset, name) if name else timezone(offset)


def to_text(moment: datetime | time) -> str:
    key = zone_key(moment.tzinfo)
    return f"{moment.isoformat()}[{key}]" if key else moment.isoformat()


def from_text(kind: type[Moment], text: str) -> Moment:
    stamp, _, key = text.partition("[")
    moment = kind.fromisoformat(stamp)
    if not key:
        return moment
    zone = ZoneInfo(key.removesuffix("]"))
    if isinstance(moment, time):
        return moment.replace(tzinfo=zone)
    # Keep the time on the clock, even one that a change to summer time skips.
    for fold in (0, 1):
        local = moment.replace(tzinfo=zone, fold=fold)
        if local.utcoffset() == moment.utcoffset():
            return local
    return moment.astimezone(zone)  # The zone's rules have changed since: keep the instant.
