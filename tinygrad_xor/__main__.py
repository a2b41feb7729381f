"""`python -m tinygrad_xor` is the `tinygrad-xor` command."""

import sys

from .cli import main

if __name__ == "__main__":
    sys.exit(main())
