"""gesso plan, and the caps on memory."""

import json
import re
import resource

import pytest
from cli_support import UPSCALER, files_in, write_picture

PLAN = "gesso plan"


def test_the_plan_is_that_of_the_run_and_writes_nothing(cli):
    plan = json.loads(cli("--json", "-o", "new/x.png", "--report", "r.json", program=PLAN).stdout)
    assert files_in(cli.folder) == []
    assert plan["planned_device_bytes"] == cli.report(program="gesso run")["planned_device_bytes"]


def test_the_chart_draws_the_json(cli):
    flags = ["--backend", "auto", "--device-profile", "rx-6700-xt", "--max-vram", 0.5, "-W", 256, "-H", 256]
    (device,) = json.loads(cli(*flags, "--json", program=PLAN).stdout)["devices"]
    text = cli(*flags, program=PLAN).stdout
    assert f"auto chose the device {device['name']} ({device['description']})" in text
    bar, planned = re.search(r"\n  \[(d*w+r*v*#*\.*)\] (\S+) MiB of 512.0 MiB\n", text).groups()
    assert abs(float(planned) - device["planned_bytes"] / 2**20) <= 0.05
    least_cells = 5  # one for each share, however small
    assert abs(len(bar.rstrip(".")) - len(bar) * float(planned) / 512) <= least_cells
    stages = re.findall(rf"\n(\w+) +{device['name']} ", text)
    assert stages == ["encode", "prompt", "time", "step", "decode"]


def test_the_stages_of_two_passes_are_in_running_order(cli):
    write_picture(cli.folder / "a.png")
    text = cli("-i", "a.png", "--hires", "--hires-upscaler", UPSCALER, program=PLAN).stdout
    assert ", ".join(re.findall(r"\n(\w+(?: \w+)?)  +cpu ", text)) == (
        "encode, prompt, init, time, draft step, draft decode, upscale, upscaled, step, decode"
    )


def test_the_caps_take_fractions(cli):
    (device,) = json.loads(cli("--max-buffer", 1.5, "--max-ram", 0.25, "--json", program=PLAN).stdout)[
        "devices"
    ]
    assert device["max_buffer_bytes"] == 1.5 * 2**20
    assert device["available_bytes"] <= 2**28


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"total_mib": "8192"}', '"total_mib" must be a whole number'),
        ('{"total_mib": 8192, "bf16": 1}', '"bf16" must be true or false'),
        ('{"total_mib": 8192, "free": 1}', 'no member "free"'),
        ('{"total_mib": 8192,\n}', "line 2"),
        ("[]", 'no "total_mib"'),
    ],
)
def test_a_bad_profile_names_its_fault(cli, text, words):
    (cli.folder / "card.json").write_text(text)
    assert words in cli.refusal("--backend", "auto", "--device-profile", "card.json", program=PLAN)


def test_under_a_cap_on_address_space(cli, sanitised):
    if sanitised:
        pytest.skip("AddressSanitizer needs terabytes of address space")

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (400 << 20, 400 << 20))

    assert cli.picture("-t", 2, preexec_fn=cap).pixels == cli.picture("-t", 2).pixels
    message = cli.refusal("-t", 2, "-W", 2048, "-H", 2048, family="klein", preexec_fn=cap)
    assert re.search(r"needs up to \d+ MiB on cpu .* would fit.* limit", message)


def test_sd_cli_says_what_auto_chose(cli):
    assert "auto chose the device " in cli("--backend", "auto").stdout
    assert "auto chose" not in cli().stdout
