"""A store's bounds in the engine's units, and when they end a session."""

from datetime import timedelta

from .._config import SessionConfig
from .._errors import Reason, SessionNotFound, not_found
from ._head import ENDED, HELD, IDLE, STORE_TTL, TIMED, Head

# Databases count in 64-bit integers or in doubles. No store gets near this, so a larger bound
# means the same.
HUGE = 2**52
NEVER = 2**53 - 1


def microseconds(duration: timedelta) -> int:
    return min(duration // timedelta(microseconds=1), HUGE)


def duration(amount: int) -> timedelta:
    return timedelta.max if amount >= HUGE else timedelta(microseconds=amount)


def _lifetime(amount: int) -> int:
    return amount if 0 < amount < HUGE else 2 * NEVER


class Rules:
    """A bound that is switched off is one here that nothing reaches."""

    def __init__(self, config: SessionConfig, shards: int) -> None:
        self.config = config
        self.max_sessions = min(config.max_sessions // shards, HUGE) or HUGE  # In each shard.
        self.max_owned = min(config.max_sessions_per_owner, HUGE) or HUGE
        self.max_turns = min(config.max_turns_per_session, HUGE) or HUGE
        self.max_chars = min(config.max_history_chars, HUGE) or HUGE
        self.max_changes = min(config.max_changes, HUGE) or HUGE
        self.max_endings = max(1000, config.max_sessions // shards)
        self.ttl = _lifetime(microseconds(config.ttl))
        self.max_age = _lifetime(microseconds(config.max_age))
        # Two stores file a session in the same group under the same time if this is the same.
        self.filing = "" if self.max_age > HUGE else f"{self.ttl} {self.max_age}"
        if 0 < config.max_sessions < shards * max(config.max_sessions_per_owner, 1) and shards > 1:
            raise ValueError(
                f"With shards={shards}, each shard keeps {config.max_sessions // shards} sessions, "
                "which is too few for max_sessions_per_owner. Raise max_sessions, or use fewer "
                "shards."
            )

    def deadline(self, head: Head) -> int:
        """The last moment at which the session is alive, if nobody holds it."""
        ttl = self.ttl if head.ttl == STORE_TTL else _lifetime(head.ttl)
        when_idle = head.last_active + ttl
        when_old = head.aged_from + self.max_age
        return when_idle if when_idle < when_old else when_old

    def not_found(self, session_id: str, reason: Reason) -> SessionNotFound:
        return not_found(session_id, reason, self.config.max_age)

    def index_entry(self, head: Head) -> tuple[str, int | None]:
        """The group and the time under which a record is filed."""
        if head.ending:
            return ENDED, None
        if head.claims:
            return HELD, None
        if head.ttl == STORE_TTL and (
            not self.filing or head.last_active + self.ttl <= head.aged_from + self.max_age
        ):
            return IDLE, head.last_active
        return TIMED, min(self.deadline(head), NEVER)

    def expired_before(self, group: str, now: int) -> int:
        """The sessions of this group that are filed under an earlier time have expired."""
        return now if group == TIMED else max(now - self.ttl, -NEVER)
