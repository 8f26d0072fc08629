"""Run the benchmarks, and print their tables or write them into docs/performance.md."""

import argparse
import datetime
import importlib
import os
import platform
import re
from pathlib import Path

import tfcy
from bench import chart, report, workloads
from tfcy._cpu.program import chosen_instruction_set

SUITES = (
    "models",
    "precision",
    "whole_models",
    "calls",
    "peers",
    "throughput",
    "startup",
    "loading",
    "keras_files",
    "compiling",
    "serving",
    "tables",
    "ray_data",
    "building",
    "training",
)
SELECTIVE = ("models", "precision", "serving")
PAGE = workloads.ROOT / "docs" / "performance.md"


def machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{processor[1] if processor else platform.machine()} ({chosen_instruction_set()}), "
        f"{os.cpu_count()} cores, TensorFlow {tfcy.runtime_info().version}, {datetime.date.today()}"
    )


def measure(name, only):
    suite = importlib.import_module(f"bench.suites.{name}")
    if only:
        return suite.section(only)
    if hasattr(suite, "section"):
        return suite.section()
    rows = list(suite.rows())
    return report.Section(report.comparison_table(rows), rows)


def write_section(name, text):
    """Replace a section of the page. A suite that has none there only prints its figures."""
    pattern = f"(<!-- {name} -->\n).*?(<!-- end -->)"
    PAGE.write_text(
        re.sub(pattern, lambda m: f"{m[1]}\n{text}\n\n{m[2]}", PAGE.read_text(), flags=re.S)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; all by default")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    parser.add_argument(
        "--only",
        metavar="ROWS",
        type=lambda text: text.split(","),
        help="race some rows of one suite, such as resnet,minilm:1x16 or grpc:predict. Those of "
        "models take fewer rounds, and the setting that was last the best for each peer",
    )
    arguments = parser.parse_args()
    if arguments.only and (arguments.write or arguments.suites not in [[x] for x in SELECTIVE]):
        parser.error(f"--only needs one suite of {', '.join(SELECTIVE)}, and no --write")
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    os.environ["TF_OVERRIDE_GLOBAL_THREADPOOL"] = "1"  # so that each session's thread count holds
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # so that machines compare
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    print(machine())
    for name in arguments.suites or SUITES:
        text, targets = measure(name, arguments.only)
        print(f"\n{text}\n\n{report.target_table(targets) if targets else ''}", flush=True)
        if arguments.write:
            write_section(name, f"{text}\n\n*{machine()}.*")
        if arguments.write and name == "models":
            chart.draw(text)


main()
