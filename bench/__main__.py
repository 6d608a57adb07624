"""Every benchmark, behind one command. docs/benchmark.md describes them."""

import argparse
import runpy
import sys

COMMANDS = {
    "accuracy": "accuracy.command",
    "speed": "timing.command",
    "priors": "priors.command",
    "ablation": "studies.ablation",
    "beyond_memory": "studies.beyond_memory",
    "labels": "studies.labels",
    "monitoring": "studies.monitoring",
    "sharp_pair": "studies.sharp_pair",
    "shift_power": "studies.shift_power",
    "tracking": "studies.tracking",
    "transfer": "studies.transfer",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("command", choices=COMMANDS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the command")
    options = parser.parse_args()
    sys.argv[1:] = options.arguments
    runpy.run_module(f"bench.{COMMANDS[options.command]}", run_name="__main__", alter_sys=True)
