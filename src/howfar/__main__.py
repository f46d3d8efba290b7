"""`python -m howfar` is the `howfar` command."""

import sys

from howfar.cli import main

if __name__ == "__main__":
    sys.exit(main())
