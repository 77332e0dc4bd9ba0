import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from chaos.databases import DATABASES
from chaos.run import run

parser = argparse.ArgumentParser(
    prog="python -m chaos",
    description="Disturb several workers and their database, then look for every write.",
)
parser.add_argument("--backend", choices=DATABASES, action="append", help="default: all")
parser.add_argument("--faults", type=int, default=100, help="for each backend (default: 100)")
parser.add_argument("--seed", type=int, default=1, help="fixes the faults, but not their timing")
arguments = parser.parse_args()

has_failed = False
for backend in arguments.backend or DATABASES:
    directory = Path(tempfile.mkdtemp(prefix=f"sessionkit-chaos-{backend}-"))
    report = run(backend, arguments.seed, arguments.faults, directory)
    print(f"{backend}, seed {arguments.seed}")
    for title, counts in (("faults", report.faults), ("calls", report.calls)):
        each = ", ".join(f"{name} {count}" for name, count in sorted(counts.items()))
        print(f"  {counts.total()} {title}: {each}")
    print(f"  {len(report.problems)} problems", *report.problems[:20], sep="\n    ", flush=True)
    if report.problems:
        has_failed = True
        print(f"  The workers' journals are in {directory}")
    else:
        shutil.rmtree(directory)
sys.exit(has_failed)
