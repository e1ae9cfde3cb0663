"""The one lock under which programs are analysed, compiled and loaded: isl's context is not thread-safe."""

import os
import threading

COMPILING = threading.RLock()

# A fork waits for a compilation in another thread, whose half-finished state the child could not use.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=COMPILING.acquire, after_in_parent=COMPILING.release, after_in_child=COMPILING.release
    )
