"""Temporary arrays under the allocator setting that Dask gives its workers."""

import os
import platform
import subprocess
import sys

import pytest

COUNT_FAULTS = """
import resource
import numpy as np
from clusterformula.dask.passes import reserved_heap

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(30):
        [np.ones(250_000) for _ in range(10)]  # More than the gaps that the imports leave.
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

def resident_pages():
    return int(open("/proc/self/statm").read().split()[1])

with reserved_heap(10**8):
    inside = faults()
    np.ones(5 * 10**6)
    held = resident_pages()
print(inside, faults(), held - resident_pages())
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="The setting is glibc's.")
def test_pages_are_reused_inside_and_given_back_afterwards():
    environment = {**os.environ, "MALLOC_TRIM_THRESHOLD_": "65536"}
    printed = subprocess.check_output([sys.executable, "-c", COUNT_FAULTS], env=environment)
    inside, outside, returned = map(int, printed.split())
    assert inside < outside / 10
    assert returned * os.sysconf("SC_PAGE_SIZE") > 3e7
