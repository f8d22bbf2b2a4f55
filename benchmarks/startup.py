"""What `ns-train` spends before and after its work.

python benchmarks/startup.py                  # what the plugin costs a stock method
python benchmarks/startup.py --data scene/    # the phases of `ns-train quicksplat`
"""

import json
import resource
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import tyro

HIDE_THE_PLUGIN = """
from nerfstudio.plugins import registry
found = registry.entry_points
registry.entry_points = lambda group: found(group="none")
"""
# It stops where training would start, and times discovery, which is where a plugin is loaded.
PARSE = """
import time
from nerfstudio.plugins import registry
discover = registry.discover_methods
def timed():
    started = time.process_time()
    methods = discover()
    print(time.process_time() - started)
    return methods
registry.discover_methods = timed
from nerfstudio.scripts import train
train.main = lambda config: print(time.process_time())
train.entrypoint()
"""
PHASES = """
import json, time
marks = []
def mark(name):
    marks.append((name, time.time(), time.process_time()))
def marked(owner, method, before, after):
    stock = getattr(owner, method)
    def call(*arguments, **options):
        mark(before)
        result = stock(*arguments, **options)
        mark(after)
        return result
    setattr(owner, method, call)
def main(config):
    setup = type(config).setup
    def set_up(self, **options):
        trainer = setup(self, **options)
        marked(type(trainer), "setup", "our imports", "viewer, photos and weights")
        marked(type(trainer), "_finish", "reconstruction", "writing")
        return trainer
    type(config).setup = set_up
    mark("Nerfstudio's imports")
    stock_main(config)
from nerfstudio.scripts import train
stock_main, train.main = train.main, main
train.entrypoint()
print(json.dumps(marks))
"""


def output_of(script: str, *words: str) -> list[str]:
    command = [sys.executable, "-W", "ignore", "-c", script, *words]
    return subprocess.check_output(command, text=True).splitlines()


def stock_method(repeats: int) -> None:
    """CPU seconds, the least of each: other work on the machine only adds to them."""
    scripts = {"without": HIDE_THE_PLUGIN + PARSE, "with": PARSE}
    seconds: dict[str, list[list[float]]] = {name: [] for name in scripts}
    for _ in range(repeats):
        for name, script in scripts.items():
            seconds[name].append([float(line) for line in output_of(script, "splatfacto")])
    for name, rows in seconds.items():
        discovery, whole = (min(column) for column in zip(*rows, strict=True))
        print(f"{name:>7} the plugin: {whole:.2f} s to parse, {discovery:.3f} s of it in discovery")


def phases(data: Path, options: tuple[str, ...]) -> None:
    with TemporaryDirectory() as folder:
        started = time.time()
        words = "quicksplat", "--data", str(data), "--output-dir", folder, *options
        marks = json.loads(output_of(PHASES, *words)[-1])
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        first, last = ("", started, 0.0), ("exit", time.time(), used.ru_utime + used.ru_stime)
    print(f"{'':28}{'wall s':>8}{'CPU s':>8}")
    for before, (name, wall, cpu) in [
        *pairwise([first, *marks, last]),
        (first, ("all", *last[1:])),
    ]:
        print(f"{name:28}{wall - before[1]:8.2f}{cpu - before[2]:8.2f}")


def main(data: Path | None = None, options: str = "", repeats: int = 5) -> None:
    """`options` are more for `ns-train quicksplat`, in one string."""
    if data is None:
        stock_method(repeats)
    else:
        phases(data, tuple(options.split()))


if __name__ == "__main__":
    tyro.cli(main)
