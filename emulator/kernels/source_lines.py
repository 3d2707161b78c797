"""Finds the lines of the kernel's source in the debug information of LLVM IR."""

import re

_LOCATION = re.compile(r"^!(\d+) = (?:distinct )?!DILocation\(line: (\d+)(.*)", re.MULTILINE)


def line_chains(text: str) -> dict[str, tuple[int, ...]]:
    """Map each ``!dbg`` number to its chain of lines, from the outermost function inwards."""
    found = {
        number: (int(line), re.findall(r"inlinedAt: !(\d+)", rest))
        for number, line, rest in _LOCATION.findall(text)
    }

    def chain(number: str) -> tuple[int, ...]:
        line, callers = found[number]
        return (*(chain(callers[0]) if callers else ()), line)

    return {number: chain(number) for number in found}


def source_lines(text: str) -> dict[str, str]:
    """Map each ``!dbg`` number to a name, such as ``norm.py:13 > 302`` for a line of a callee.

    The compiler does not keep the file of a function that it has inlined.
    """
    files = re.findall(r'!DIFile\(filename: "([^"]*)"', text) or [""]
    file = re.sub(r"[^\w.-]", "_", files[0].rpartition("/")[2], flags=re.ASCII)
    return {
        number: f"{file}:{' > '.join(map(str, chain))}"
        for number, chain in line_chains(text).items()
        if chain[0]
    }
