"""Print the simulated error rates as Markdown tables."""

import argparse
import sys
import time
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd

from tests.benchmarks.measure import heading, row
from tests.benchmarks.simulation import classes, effects, held_out, means, nested

SECTIONS = {
    "tests": nested.LINE,
    "slopes": nested.SLOPE,
    "means": means.MEANS,
    "effects": effects.EFFECTS,
    "classes": classes.CLASSES,
    "note": held_out.NOTE,
    "select_k": held_out.SELECTION,
    "held_out": held_out.INTERVALS,
}


def one_run(name, line, thin, number):
    """Each run has its own seed, so no result depends on the processes or on other lines."""
    section = SECTIONS[name]
    rng = np.random.default_rng([zlib.crc32(line.encode()), number])
    start = time.process_time()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        record = section.run(rng, section.settings[line], full=number % thin == 0)
    return record | {"seconds": time.process_time() - start}


def print_section(name, runs, thin, pool):
    section = SECTIONS[name]
    heading(*section.columns)
    seconds = 0.0
    for line in section.settings:
        work = partial(one_run, name, line, thin)
        records = pd.DataFrame(pool.map(work, range(runs), chunksize=10))
        row(line, *section.summarise(records))
        seconds += records.seconds.mean()
    print(flush=True)
    print(f"{name}: {seconds:.3f} CPU seconds a run", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument(
        "--thin", type=int, default=5, help="columns marked * use one run in this many"
    )
    arguments = parser.parse_args()
    for name in arguments.sections:
        if name not in SECTIONS:
            parser.error(f"there is no section {name!r}")
    with ProcessPoolExecutor(arguments.processes) as pool:
        for name in arguments.sections or SECTIONS:
            print_section(name, arguments.runs, arguments.thin, pool)
    thinned = len(range(0, arguments.runs, arguments.thin))
    print(f"{arguments.runs:,} runs a line; {thinned:,} in columns marked *.")


if __name__ == "__main__":
    main()
