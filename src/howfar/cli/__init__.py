"""The `howfar` command."""

import sys
from collections.abc import Sequence

from howfar.cli.exit_status import INTERRUPTED


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status.

    With `argv=None` the arguments come from `sys.argv`, and process-wide settings are changed.
    """
    try:
        # Imported inside the try block, so that a SIGINT during the imports is handled too.
        from howfar.cli.command import run_command
        from howfar.cli.process import configure_process

        if argv is not None:
            return run_command(argv)
        with configure_process():
            return run_command(sys.argv[1:])
    except KeyboardInterrupt:
        return INTERRUPTED
