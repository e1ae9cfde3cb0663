"""`python -m polyopt` is the `polyopt` command."""

import sys

from polyopt.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
