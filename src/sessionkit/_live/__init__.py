"""Values that this process keeps for a session, and `@store.live`, which is built on them."""
