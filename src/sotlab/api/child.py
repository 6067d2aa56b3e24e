"""The command line, in a process that ends with the script or notebook that started it."""

import os
import runpy
import signal
import threading


def _die_with_parent() -> None:
    # The parent writes nothing, so the read returns only when the parent is gone.
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    # A job that a shell put in the background is born deaf to SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    runpy.run_module("sotlab", run_name="__main__")
