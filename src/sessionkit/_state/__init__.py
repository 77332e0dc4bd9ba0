"""Turns a state object into JSON and back, and refuses what would not survive the trip.

Most values are *plain*, and cattrs converts them whole with strict hooks. For the others, each
annotation has a *form*, which writes and reads the values that fit it. cattrs takes classes apart
and builds them, pydantic does so for its models, and msgspec does the JSON. What a value's JSON and
its annotation leave open (a tuple in a `Sequence`, the member of a union) goes into a *note*. The
notes are stored beside the state, in a tree of the same shape. Wherever code of the author's takes
part, what was written is read back and compared.

`_codec` is the way in, `_annotations` chooses the forms, and `_form` has what they share.
"""
