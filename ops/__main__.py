"""The command line: `python -m ascend_ops check`."""

import argparse
import sys

from ascend_ops.testing.check import check


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m ascend_ops")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("check", help="run every operator against NumPy on every device present")
    parser.parse_args()
    return 0 if check() else 1


if __name__ == "__main__":
    sys.exit(main())
