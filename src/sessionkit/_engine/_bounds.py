"""A store's bounds in the engine's units, and as a namespace records them."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from attrs import asdict

from .._config import Quota, SessionConfig
from .._errors import Reason, SessionError, SessionNotFound, not_found

# Databases count in 64-bit integers or in doubles. No store gets near this, so a larger bound
# means the same.
HUGE = 2**52
NEVER = 2**53 - 1
_DURATIONS = ("ttl", "max_age")

QuotaOf = Callable[[str], Quota | None]


def microseconds(duration: timedelta) -> int:
    return min(duration // timedelta(microseconds=1), HUGE)


def duration(amount: int) -> timedelta:
    return timedelta.max if amount >= HUGE else timedelta(microseconds=amount)


def lifetime(amount: int) -> int:
    """One of 0 never runs out."""
    return amount if 0 < amount < HUGE else 2 * NEVER


def bounds_of(config: SessionConfig) -> dict[str, Any]:
    """A config as it is recorded, with durations in microseconds."""
    bounds = asdict(config, filter=lambda field, _: field.name != "lock_timeout")
    return bounds | {name: microseconds(bounds[name]) for name in _DURATIONS}


def config_from(bounds: dict[str, Any]) -> SessionConfig:
    given = {name: bounds[name] for name in bounds_of(SessionConfig()) if name in bounds}
    given |= {name: duration(given[name]) for name in _DURATIONS if name in given}
    return SessionConfig(**given)


class Bounds:
    """A bound that is switched off is one here that nothing reaches."""

    def __init__(self, config: SessionConfig, shards: int, quota: QuotaOf | None = None) -> None:
        self.config = config
        self.max_sessions = min(config.max_sessions // shards, HUGE) or HUGE  # In each shard.
        self.max_owned = min(config.max_sessions_per_owner, HUGE) or HUGE
        self.max_turns = min(config.max_turns_per_session, HUGE) or HUGE
        self.max_chars = min(config.max_history_chars, HUGE) or HUGE
        self.max_changes = min(config.max_changes, HUGE) or HUGE
        self.max_endings = max(1000, config.max_sessions // shards)
        self.ttl = lifetime(microseconds(config.ttl))
        self.max_age = lifetime(microseconds(config.max_age))
        # Two stores file a session in the same group under the same time if this is the same.
        self.filing = "" if self.max_age > HUGE else f"{self.ttl} {self.max_age}"
        self.evicts = config.when_full == "evict"
        self.may_refuse = not self.evicts or bool(config.max_total_bytes) or quota is not None
        self._quota = quota
        if 0 < config.max_sessions < shards * max(config.max_sessions_per_owner, 1) and shards > 1:
            raise ValueError(
                f"With shards={shards}, each shard keeps {config.max_sessions // shards} sessions, "
                "which is too few for max_sessions_per_owner. Raise max_sessions, or use fewer "
                "shards."
            )

    def not_found(self, session_id: str, reason: Reason) -> SessionNotFound:
        return not_found(session_id, reason, self.config.max_age)

    def quota_of(self, owner: str) -> Quota | None:
        if self._quota is None or not owner:
            return None
        try:
            quota = self._quota(owner)
        except Exception as error:  # Its message is for the author's log, not for the caller.
            raise SessionError(
                f"The store's quota function raised {type(error).__name__}. Nothing was changed."
            ) from error
        if not isinstance(quota, Quota | None):
            raise SessionError(
                f"The store's quota function must return a Quota or None, not "
                f"{type(quota).__name__}. Nothing was changed."
            )
        return quota

    def evicts_for(self, owner: str) -> bool:
        """Whether this owner's sessions are evicted beyond `max_owned`."""
        return self.evicts and self.quota_of(owner) is None
