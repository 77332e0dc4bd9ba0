"""What authors hold: `SessionStore`, `Session`, and the transaction between them."""
