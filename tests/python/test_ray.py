"""examples/ray_dataset.py, on a cluster of this machine alone."""

import os
import subprocess
import sys
from pathlib import Path

import gesso
from PIL import Image

EXAMPLE = Path(__file__).parents[2] / "examples/ray_dataset.py"
ON_LOOPBACK = """import ray, runpy, sys
ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False,
         object_store_memory=100 << 20, _node_ip_address="127.0.0.1")
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")"""


def test_two_workers_make_a_data_set_and_resume_it(built, tmp_path):
    prompts = ["a red circle", "", "a blue square", "<lora:missing:1>", "a green triangle"]
    (tmp_path / "prompts.txt").write_text("\n".join(prompts))
    (tmp_path / "out").mkdir()
    (tmp_path / "out/00000003.png").write_text("from an earlier run")
    command = [
        sys.executable,
        "-c",
        ON_LOOPBACK,
        EXAMPLE,
        "demo",
        "prompts.txt",
        "out",
        "--workers=2",
        "--device=cpu",
    ]
    environment = os.environ | {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1 and "line 4: " in done.stdout, done.stderr[-3000:]
    assert (tmp_path / "out/00000003.png").read_text() == "from an earlier run"
    with gesso.Engine("demo", device="cpu") as engine:
        for line in (1, 5):
            expected = engine.generate(prompts[line - 1], seed=line)
            assert Image.open(tmp_path / f"out/{line:08}.png").tobytes() == expected.tobytes()
