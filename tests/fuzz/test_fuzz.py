"""Replays each fuzz target's seeds, and the inputs in found/, each of which once broke it."""

import subprocess
from pathlib import Path

import pytest
from fuzz_seeds import TARGETS, write_seeds

FOUND = Path(__file__).resolve().parent / "found"


@pytest.mark.parametrize("target", TARGETS)
def test_inputs_keep_the_properties(target: str, bin_dir: Path, tmp_path: Path) -> None:
    seeds, found = write_seeds(target, tmp_path), sorted(FOUND.glob(f"{target}-*"))
    program = bin_dir.parent / "tests" / "bin" / f"fuzz_{target}"
    done = subprocess.run([program, *seeds, *found], capture_output=True, errors="replace", timeout=120)
    assert done.returncode == 0, done.stdout[-300:] + done.stderr[-8000:]
    if "cannot be given forms" in done.stderr:
        pytest.skip("this libmicrohttpd takes no headers from the program, so the forms were refused")
    verdicts = done.stdout.splitlines()
    assert verdicts[: len(seeds)] == [f"{seed}: taken" for seed in seeds], done.stderr[-8000:]
    assert len(verdicts) == len(seeds) + len(found)
