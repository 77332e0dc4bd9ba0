"""A seeded fault run: `make chaos`, or `python -m chaos --help` with tests/ on the path."""
