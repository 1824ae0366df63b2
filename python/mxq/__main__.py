"""The mxq program, which pip installs as `mxq`. `python -m mxq` is the same, and is what torchrun starts."""

from __future__ import annotations

import signal
import sys

from . import _native
from ._errors import exit_code_of
from ._program import Host


def _run() -> int:
    with Host(sys.argv[1:]) as host:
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
