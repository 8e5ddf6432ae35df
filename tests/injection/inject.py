"""Fails each file operation of a save, a prepare and an export in turn, in each of four ways, until one completes.

    python tests/injection/inject.py [--share 0.1] [--seed 0] [SCENARIO ...]

After each fault the last good state must open, and a rerun must end with the bits of an undisturbed run. It prints
the number of faults by scenario as JSON, or fails at the first that does harm. It needs a C compiler, and no mpirun.
"""

import argparse
import ctypes
import itertools
import json
import mmap
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections import Counter
from pathlib import Path

from scenarios import SCENARIOS, UNSAFE
from tqdm import tqdm

from mpi_ps.cluster.supervision import claim

FAULTS = ["full disk", "I/O error", "death before", "death after"]  # In the order of shim.c.
PATIENCE = 60
NO_PATH = re.compile(r"(mpi-ps: error|\)): (No space left|Input/output error)")


class Report(ctypes.Structure):
    _fields_ = [("calls", ctypes.c_long), ("committed", ctypes.c_long), ("failed", ctypes.c_char * 240)]


def faulted(scenario, folder, call, fault):
    """Acts in a child process. Returns its exit code and the shim's report."""
    report = Report.from_buffer(mmap.mmap(-1, ctypes.sizeof(Report)))
    if not (child := os.fork()):
        try:
            signal.alarm(PATIENCE)
            ctypes.CDLL(None).inject(ctypes.byref(report), bytes(folder), ctypes.c_long(call), fault)
            os._exit(scenario.act())
        finally:
            traceback.print_exc()
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), report


def drill(scenario, scratch, share, dice):
    folder, start = scratch / "work", scratch / "start"

    def reset():
        shutil.rmtree(folder)
        os.chdir(shutil.copytree(start, folder))

    folder.mkdir()
    os.chdir(folder)
    scenario.set_up()
    shutil.copytree(folder, start)
    scenario.learn()
    reset()
    assert scenario.act() == 0
    finished, counts = scenario.outcome(), Counter()
    stride = round(1 / share)
    for number, fault in enumerate(FAULTS):
        for call in itertools.count(dice.randrange(stride), stride):
            reset()
            os.ftruncate(2, 0)
            code, report = faulted(scenario, folder, call, number)
            if not report.failed:
                assert code == 0
                break
            print(f"{fault} at call {call}, {report.failed.decode()}: exit code {code}", file=sys.stderr)
            assert code in ([-signal.SIGKILL] if fault.startswith("death") else [0, 74])
            assert not NO_PATH.search((scratch.parent / "log").read_text()), "the error names no path"
            scenario.check_survivors(report.committed, finished)
            assert code or scenario.outcome() == finished
            assert scenario.act() == 0 and scenario.outcome() == finished
            assert not list(folder.glob(".*")), "a temporary file is left"
            counts[fault] += 1
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--share", type=float, default=1, help="of the operations, evenly spaced from a random first")
    parser.add_argument("--seed", type=int, default=0)
    arguments, counts = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        if not hasattr(ctypes.CDLL(None), "inject"):
            build = ["cc", "-shared", "-fPIC", "-o", scratch / "shim.so", Path(__file__).with_name("shim.c"), "-ldl"]
            subprocess.run(build, check=True, timeout=PATIENCE)
            preloaded = os.environ | {"LD_PRELOAD": str(scratch / "shim.so"), "OPENBLAS_NUM_THREADS": "1"}
            return subprocess.run([sys.executable, *sys.argv], env=preloaded, check=False, timeout=3600).returncode
        tqdm.set_lock(threading.RLock())  # Its own is shared with children, and one may die holding it.
        claim.EXPIRY_SECONDS = 0.01  # A job that dies while it claims a folder leaves no name to look for.
        out, errors, log = os.dup(1), os.dup(2), os.open(scratch / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for descriptor in (1, 2):
            os.dup2(log, descriptor)
        try:
            for number, name in enumerate(arguments.scenarios):
                (own := scratch / str(number)).mkdir()
                scenario = (SCENARIOS | UNSAFE)[name]
                counts[name] = drill(scenario, own, arguments.share, random.Random(f"{arguments.seed} {name}"))
        except BaseException:
            os.write(errors, f"In the scenario {name!r}:\n".encode() + (scratch / "log").read_bytes())
            raise
        finally:
            sys.stdout.flush()
            os.dup2(out, 1)
            os.dup2(errors, 2)
    print(json.dumps(counts))
    return 0


if __name__ == "__main__":
    sys.exit(main())
