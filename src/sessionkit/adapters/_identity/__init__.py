"""From a call to its session: who is calling, and which of their sessions they mean."""
