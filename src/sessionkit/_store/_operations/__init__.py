"""What is done to whole sessions and whole stores: fork, export, restore, erase and rekey.

A `Whole` is all of one session. `_reading.py` gets it from a store, `_writing.py` puts it into one,
and `_archive.py` does both for a zip file. Fork, export and restore each join two of these.
"""
