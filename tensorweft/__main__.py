"""``python -m tensorweft``."""

import os
import sys

from tensorweft._commands import main

if __name__ == "__main__":
    try:
        status = main()
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits
        status = 128 + 13  # what a shell reports for SIGPIPE
    except KeyboardInterrupt:
        status = 128 + 2
    sys.exit(status)
