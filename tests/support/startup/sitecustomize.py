"""Python runs this in the tests' child processes, before anything else.

Most of them do little but import, and would spend a third of their time in the garbage collector.
"""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
