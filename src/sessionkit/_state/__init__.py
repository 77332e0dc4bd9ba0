"""Turns a state object into JSON and back, and refuses what would not survive the trip."""
