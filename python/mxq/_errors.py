"""Reports the errors of the programs."""

from __future__ import annotations

import sys
from collections.abc import Callable


def exit_code_of(command: Callable[[], int | None]) -> int:
    """Runs `command`. An error that the user can fix prints a message and no traceback."""
    try:
        return command() or 0
    except (OSError, ValueError, ImportError, MemoryError) as error:
        print(f"mxq: {str(error).removeprefix('mxq: ') or 'out of memory'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("mxq: interrupted; nothing was written", file=sys.stderr)
        return 130
