"""The command line: `python -m ascend_ops check` and `build`."""

import argparse
import sys

from ascend_ops import npu
from ascend_ops.testing.check import check


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m ascend_ops")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("check", help="run every operator against NumPy on every device present")
    commands.add_parser("build", help="compile the NPU launcher now, not on first use")
    if parser.parse_args().command == "build":
        print(npu.build())
        return 0
    return 0 if check() else 1


if __name__ == "__main__":
    sys.exit(main())
