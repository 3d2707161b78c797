"""Times what comes before the first result: the import, and the emulator's build and launches.

These are the host's times. `make bench` runs this where torch_npu is on the path.
"""

import os
import subprocess
import sys
import tempfile
import time

_IMPORT = """
import time, torch
start = time.perf_counter()
import ascend_ops
print(time.perf_counter() - start)
"""
_LAUNCH = """
import time, torch
x = torch.ones(16).npu()
for count in 100, 10_000:
    start = time.perf_counter()
    for _ in range(count):
        x + x
    torch.npu.synchronize()
print((time.perf_counter() - start) / count)
"""


def run(*arguments: str, **variables: str) -> tuple[str, float]:
    """Runs Python, and returns what it printed and the seconds that it took."""
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, *arguments], env=os.environ | variables)
    return printed.decode(), time.perf_counter() - start


def main() -> None:
    imports = [run("-c", _IMPORT, TORCH_DEVICE_BACKEND_AUTOLOAD="0")[0] for _ in range(5)]
    print("\n| Step | Time |\n|---|--:|")
    print(f"| `import ascend_ops`, after torch | {min(map(float, imports)) * 1e3:.0f} ms |")
    with tempfile.TemporaryDirectory() as cache:
        for step in "the emulator's first build", "starting the emulator again":
            _, seconds = run("-m", "ascend_emulator", "true", XDG_CACHE_HOME=cache)
            print(f"| {step} | {seconds:.1f} s |", flush=True)
        launch, _ = run(
            "-m", "ascend_emulator", sys.executable, "-c", _LAUNCH, XDG_CACHE_HOME=cache
        )
    print(f"| an emulated `x + x` of 16 values, with torch_npu | {float(launch) * 1e6:.0f} µs |")


if __name__ == "__main__":
    main()
