import os
import platform
import re
import runpy
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from support import ROOT, TIMEOUT

SITE_FLAGS = ["-march=native", "-march=skylake-avx512 -ffast-math", "-mavx512f -mbmi2"]


def extensions_of_setup(monkeypatch):
    """Runs setup.py without building anything."""
    found = []
    setuptools = SimpleNamespace(
        Extension=lambda name, sources, **more: SimpleNamespace(sources=sources, **more),
        setup=lambda ext_modules, **_: found.extend(ext_modules),
    )
    cython = SimpleNamespace(cythonize=lambda extensions, **_: extensions)
    monkeypatch.setitem(sys.modules, "setuptools", setuptools)
    monkeypatch.setitem(sys.modules, "Cython.Build", cython)
    monkeypatch.setattr(shutil, "copy2", lambda source, target: target)
    runpy.run_path(ROOT / "setup.py")
    return found


def features_enabled_by(flags):
    command = ["cc", *flags, "-dM", "-E", "-xc", os.devnull]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=TIMEOUT)
    return set(re.findall(r"__(SSE4_2|AVX2|AVX512F|AVX512VNNI|BMI2|FAST_MATH)__", done.stdout))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other CPUs have one build")
@pytest.mark.parametrize("site_flags", SITE_FLAGS)
def test_each_build_has_just_its_own_instruction_set_whatever_cflags_say(monkeypatch, site_flags):
    features = [
        features_enabled_by([*site_flags.split(), *extension.extra_compile_args])
        for extension in extensions_of_setup(monkeypatch)
    ]
    assert features == [set(), {"SSE4_2", "AVX2"}, {"SSE4_2", "AVX2", "AVX512F"}]
