"""Values that are kept in this process for a session: live objects and documents."""
