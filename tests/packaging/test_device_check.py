"""gesso devices --check."""

import json
import os

import pytest

MOCKED = "../tests/bin/mocked_gesso"
NO_CUDA = {"CUDA_VISIBLE_DEVICES": ""}


def test_a_faulty_card_fails_and_the_cpu_passes(run, sanitised):
    """Under the sanitisers, one device takes long enough."""
    environment = os.environ | NO_CUDA | {"MOCK_VULKAN": "faulty"}
    flags = ["--without", "bf16", "-t", 1, *(["--backend", "vulkan"] if sanitised else [])]
    done = run(MOCKED, "devices", "--check", *flags, status=1, env=environment)
    lines = done.stdout.splitlines()
    assert lines[0] == run("gesso", "--version").stdout.strip()
    verdicts = [line.split(",")[0] for line in lines if line.startswith(("vulkan0:", "cpu:"))]
    assert verdicts == ["vulkan0: FAILED", "cpu: passed"][: 1 if sanitised else 2]
    faults = [line for line in lines if line.startswith("  seed ")]
    assert len(faults) == 20 and all(": conv " in line and "values differ" in line for line in faults)
    assert "more, which -v lists" in done.stdout and "vulkan0 did not pass" in done.stderr


def test_a_card_that_does_not_open_fails(run):
    environment = os.environ | {"MOCK_VULKAN": "shut"}
    done = run(MOCKED, "devices", "--check", "--backend", "vulkan", "--json", status=1, env=environment)
    assert json.loads(done.stdout)["checks"] == [{"name": "vulkan0", "error": "the mock is shut"}]


def test_one_device_passes(run, sanitised):
    if sanitised:
        pytest.skip("the tests of the CPU run the same cases")
    (check,) = json.loads(run("gesso", "devices", "--check", "--backend", "cpu", "--json").stdout)["checks"]
    assert (check["name"], check["failures"]) == ("cpu", []) and check["cases"] > 400


@pytest.mark.parametrize("flags", [("--backend", "abacus"), ("--without", "abacus")])
def test_a_wrong_name_is_refused(run, flags):
    done = run("gesso", "devices", "--check", *flags, status=1)
    assert "'abacus'" in done.stderr and "bug" not in done.stderr
