"""The `kernspan` command."""

import signal
import sys

from . import _core


def main() -> int:
    # Python's handler would never run, and programs would inherit what it ignores.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform != "win32":
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    return _core.command(["kernspan", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
