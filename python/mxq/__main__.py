"""The mxq program, which pip installs as `mxq`. `python -m mxq` is the same, and is what torchrun starts."""

from __future__ import annotations

import signal
import sys

from . import _native
from ._errors import exit_code_of
from ._program import Host


class _Host(Host):
    def locate(self, model: bytes) -> bytes:
        """`mxq inspect MODEL | head` must end quietly, but a download must survive a broken connection."""
        if not hasattr(signal, "SIGPIPE"):
            return super().locate(model)
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)
        path = super().locate(model)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        return path


def _run() -> int:
    with _Host(sys.argv[1:]) as host:
        code = _native.run_program(host.words, host)
        if code == 0:
            host.succeed()
        return code


def main() -> int:
    # Python would handle Ctrl-C only after the program's C++ code has returned.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return exit_code_of(_run)


if __name__ == "__main__":
    sys.exit(main())
