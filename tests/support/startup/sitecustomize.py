"""Every Python that the tests start runs this first. See support/garbage.py."""

import atexit
import gc

gc.set_threshold(50_000, 20, 100)
atexit.register(gc.freeze)  # or the exit would search all of torch for cycles
