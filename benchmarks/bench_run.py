"""`ukemi run` on long logs: time should grow with the size at most in step, and memory not at all."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

MEGABYTES = (1, 10, 100)
LOGS = {
    "progress lines": "\x1b[32m   Compiling\x1b[0m module_of_the_project v0.1.0 (src/module/file.rs:12)\n",
    "only errors": "src/a.c:12:5: error: expected ';'\n--- FAIL: TestA (0.01s)\nE   assert 1 == 2\n___ test_a ___\n",
    "one endless line": "error: ___ a.go: Because <testcase  FAIL  --> a.py:: 404 Tests ",
}


def measure(log: Path) -> tuple[float, float]:
    """CPU seconds and peak MiB of one failing run that prints `log`."""
    command = [sys.executable, "-m", "ukemi", "run", "--attempts", "1", "--", "sh", "-c", 'cat "$0"; exit 1', log]
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(command, **quiet) as process:
        usage = os.wait4(process.pid, 0)[2]
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> int:
    held = True
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        for name, unit in LOGS.items():
            figures = []
            for size in MEGABYTES:
                with log.open("w") as file:
                    file.writelines(unit * (1_000_000 // len(unit)) for _ in range(size))
                figures.append(measure(log))
            shown = (
                f"{size} MB: {cpu:5.2f} s {peak:3.0f} MiB" for size, (cpu, peak) in zip(MEGABYTES, figures, strict=True)
            )
            print(f"{name:<18}", "   ".join(shown), flush=True)
            (_, small_peak), (middle_cpu, _), (large_cpu, large_peak) = figures
            held &= large_cpu <= 12 * middle_cpu and large_peak <= 1.5 * small_peak
    print("linear time and constant memory:", "held" if held else "MISSED")
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main())
