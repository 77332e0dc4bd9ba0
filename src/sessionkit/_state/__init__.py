"""Turns a state object into JSON and back, and refuses what would not survive the trip.

Each annotation has a *form* that writes and reads the values that fit it. What a value's JSON and
its annotation leave open (a tuple in a `Sequence`, a deque's bound, the member of a union) goes
into a *note*. The notes are stored beside the state, in a tree of the same shape.

`_codec` is the way in, `_annotations` chooses the forms, and `_form` says what they have in common.
"""
