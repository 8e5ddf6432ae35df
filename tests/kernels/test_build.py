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


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other CPUs have one build")
@pytest.mark.parametrize("site_flags", ["-march=native", "-march=skylake-avx512 -ffast-math", "-mavx512f -mbmi2"])
def test_each_build_has_just_its_own_instruction_set_whatever_cflags_say(tmp_path, monkeypatch, site_flags):
    found = []
    stand_ins = {
        "setuptools": SimpleNamespace(
            Extension=lambda name, sources, **more: SimpleNamespace(sources=sources, **more),
            setup=lambda ext_modules, **_: found.extend(ext_modules),
        ),
        "Cython.Build": SimpleNamespace(cythonize=lambda extensions, **_: extensions),
    }
    for name, module in stand_ins.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(shutil, "copy2", lambda source, target: target)
    runpy.run_path(ROOT / "setup.py")
    sets = []
    for extension in found:
        command = ["cc", *site_flags.split(), *extension.extra_compile_args, "-dM", "-E", "-xc", os.devnull]
        macros = subprocess.run(command, capture_output=True, text=True, check=True, timeout=TIMEOUT).stdout
        sets.append(set(re.findall(r"__(SSE4_2|AVX2|AVX512F|AVX512VNNI|BMI2|FAST_MATH)__", macros)))
    assert sets == [set(), {"SSE4_2", "AVX2"}, {"SSE4_2", "AVX2", "AVX512F"}]
