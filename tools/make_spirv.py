"""Compiles the Vulkan shaders into src/backends/vulkan/spirv.

    python3 tools/make_spirv.py [--tools FOLDER]   compile, with glslc and spirv-opt from FOLDER or the path
    python3 tools/make_spirv.py --check            fail if the SPIR-V is stale; needs no compiler

The compiler must know cooperative matrices, which Debian 12's does not:

    micromamba create -p ENV -c conda-forge shaderc spirv-tools      # FOLDER is ENV/bin
"""

import argparse
import hashlib
import subprocess
import sys
from pathlib import Path

BACK_END = Path(__file__).resolve().parent.parent / "src" / "backends" / "vulkan"
STAMP = "spirv/SHA256SUMS"


def stamp(back_end: Path) -> str:
    """The hashes of the sources and of what was made from them, in the form that sha256sum reads."""
    files = sorted([*back_end.glob("shaders/[!.]*"), *back_end.glob("spirv/*.spv")])
    # A checkout may have changed the sources' line endings.
    contents = [f.read_bytes() if f.suffix == ".spv" else f.read_text("utf-8").encode() for f in files]
    return "".join(
        f"{hashlib.sha256(content).hexdigest()}  {f.relative_to(back_end).as_posix()}\n"
        for f, content in zip(files, contents, strict=True)
    )


def stale_files(back_end: Path) -> list[str]:
    changed = set(stamp(back_end).splitlines()) ^ set((back_end / STAMP).read_text("utf-8").splitlines())
    return sorted({line.split()[1] for line in changed})


def compile_all(tools: Path) -> None:
    for old in BACK_END.glob("spirv/*.spv"):
        if not (BACK_END / "shaders" / f"{old.stem}.comp").exists():
            old.unlink()
    for source in sorted(BACK_END.glob("shaders/*.comp")):
        target = BACK_END / "spirv" / f"{source.stem}.spv"
        is_recent = source.stem.endswith(("_matrices", "_tensors", "_integers"))
        version = "vulkan1.3" if is_recent else "vulkan1.2"
        environment = f"--target-env={version}"
        subprocess.run([tools / "glslc", environment, "-Werror", source, "-o", target], check=True)
        # Optimising is left to the driver, which alone knows the constants. spirv-opt validates, too.
        subprocess.run([tools / "spirv-opt", environment, "--strip-debug", target, "-o", target], check=True)
    (BACK_END / STAMP).write_text(stamp(BACK_END), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tools", type=Path, default=Path())
    parser.add_argument("--check", action="store_true")
    arguments = parser.parse_args()
    if not arguments.check:
        compile_all(arguments.tools)
    elif stale := stale_files(BACK_END):
        sys.exit(f"changed since tools/make_spirv.py last ran: {', '.join(stale)}")


if __name__ == "__main__":
    main()
