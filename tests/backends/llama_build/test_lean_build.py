import json
import subprocess
from pathlib import Path

import pytest

from backends.llama_build.wheel import LEAN_BUILD
from bench.harness.peer import llama_cpp_source
from tests.support.programs import ROOT, program

# llama-cpp-python's own file is not kept with the source. This forces the same entry.
WRAPPER = """cmake_minimum_required(VERSION 3.21)
project(llama_cpp)
set(LLAMA_BUILD_COMMON ON CACHE BOOL "" FORCE)
add_subdirectory("{source}" llama.cpp)
"""


@pytest.mark.slow
def test_llama_cpp_is_configured_without_what_podium_never_loads(tmp_path):
    source = llama_cpp_source(ROOT / ".cache")
    (tmp_path / "CMakeLists.txt").write_text(WRAPPER.format(source=source))
    flags = [f"-DCMAKE_PROJECT_INCLUDE={LEAN_BUILD}", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"]
    subprocess.run([program("cmake"), "-S", tmp_path, "-B", tmp_path / "build", *flags], check=True)

    steps = json.loads((tmp_path / "build/compile_commands.json").read_text())
    commands = {Path(step["file"]): step["command"] for step in steps}
    assert {file.parent.name for file in commands}.isdisjoint({"common", "cpp-httplib"})
    assert source / "src/llama-context.cpp" in commands
    assert source / "src/llama-memory-hybrid.cpp" not in commands  # it is in a unity file
    unoptimised = [file.name for file, command in commands.items() if " -O0" in command]
    assert unoptimised == ["unicode-data.cpp"]
