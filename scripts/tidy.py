"""tidy.py BUILD FILE...: runs clang-tidy on the source files, and through them on their headers.

Most of clang-tidy's time goes to the system's headers. So files that are compiled with the same
flags are checked together, as one translation unit that includes them all. If such a unit does not
compile, it is checked again in halves.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

CONFIG = Path(__file__).resolve().parent.parent / ".clang-tidy"
MAX_FILES = 16  # In one unit, so that the units can be shared out among the cores.
# Google style does not indent namespaces, so a file's own names stand on unindented lines.
PRIVATE_BLOCK = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.M | re.S)
DECLARED = re.compile(
    r"^(?!TEST|TREADLE_|INSTANTIATE_|static_assert)\w[^(=\n]*?(\w+)(?:\(| [={:])", re.M
)
REGISTRATION = "kRegistration"  # Each subcommand has one, so it is renamed.


@dataclass
class Unit:
    flags: list[str]
    files: list[Path]
    names: set[str]
    closed: bool


def read_flags(build: Path) -> dict[Path, list[str]]:
    """Each file's flags for the host compiler. clang-tidy cannot use nvcc's."""
    flags = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        compiler, *words = shlex.split(entry["command"])
        if "nvcc" not in Path(compiler).name:
            if "-include" in words:  # The precompiled header, which only its own compiler can read.
                del words[words.index("-include") : words.index("-include") + 2]
            flags[Path(entry["file"]).resolve()] = words[: words.index("-o")]
    return flags


def group(files: list[Path], flags: dict[Path, list[str]]) -> list[Unit]:
    """Puts each file in the first unit that has its flags and none of its private names."""
    units: list[Unit] = []
    for file in files:
        text = file.read_text()
        names = set(DECLARED.findall("".join(PRIVATE_BLOCK.findall(text)))) - {REGISTRATION}
        names |= {"main"} if re.search(r"^int main\(", text, re.M) else set()
        # Highway includes such a file again, once for each instruction set.
        alone = "HWY_TARGET_INCLUDE" in text or file.suffix == ".c"
        for unit in units:
            if not (alone or unit.closed or unit.names & names) and unit.flags == flags[file]:
                unit.files.append(file)
                unit.names |= names
                unit.closed = len(unit.files) == MAX_FILES
                break
        else:
            units.append(Unit(flags[file], [file], names, alone))
    return units


def check(files: list[Path], flags: list[str]) -> str:
    """What clang-tidy finds: nothing if the files pass."""
    with tempfile.NamedTemporaryFile("w", suffix=".cc") as unit:
        for index, file in enumerate(files):
            unit.write(f"#undef {REGISTRATION}\n#define {REGISTRATION} {REGISTRATION}{index}\n")
            unit.write(f'#include "{file}"\n')
        unit.flush()
        source = unit.name if len(files) > 1 else str(files[0])
        command = ["clang-tidy", "--quiet", f"--config-file={CONFIG}", source, "--", *flags]
        command += ["-w", "-DHWY_COMPILE_ONLY_STATIC", "-ferror-limit=0"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        return ""
    clash = re.search(r".*\[clang-diagnostic-error\]", done.stdout)
    if len(files) == 1 or not clash:
        return done.stdout or done.stderr
    print(f"Splitting a unit, which takes longer, because of {clash[0]}", file=sys.stderr)
    half = len(files) // 2
    return check(files[:half], flags) + check(files[half:], flags)


def main() -> int:
    flags = read_flags(Path(sys.argv[1]))
    paths = sorted(Path(name).resolve() for name in sys.argv[2:])
    sources = [path for path in paths if path.suffix in (".c", ".cc", ".cu")]
    for path in sources:
        if path not in flags:
            print(f"clang-tidy leaves out {path}: the host compiler does not build it here")
    units = group([path for path in sources if path in flags], flags)
    units.sort(key=lambda unit: -len(unit.files))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        findings = "".join(pool.map(lambda unit: check(unit.files, unit.flags), units))
    checked = sum(len(unit.files) for unit in units)
    print(findings or f"clang-tidy passed {checked} files in {len(units)} units")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
