"""The rules for sessions, written once above any backend. `_engine.py` is the way in."""
