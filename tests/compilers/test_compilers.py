"""The real compilers of cards that are not here: Mesa's for Radeon and Arc, and ptxas. They run nothing.

`make compilers` fetches them.
"""

import os
import pathlib
import re
import shutil
import subprocess

import pytest

COMPILERS = pathlib.Path(__file__).resolve().parents[2] / "build" / "compilers"
MESA = COMPILERS / "usr"

# Each card's products of 16 and of 8 bits. This Mesa has no matrices for RDNA4 yet.
PLAIN, MATRICES = ("product_plain", "product_integers"), ("product_matrices", "product_integer_matrices")
RADEONS = {"navi22": PLAIN, "navi31": MATRICES, "gfx1151": MATRICES, "gfx1201": PLAIN}
ARCS = {"A770": ("56a0", PLAIN), "B580": ("e20b", MATRICES)}


@pytest.fixture
def compile_shaders(run, bin_dir, sanitised, tmp_path):
    """Gives the device's bytes of shared memory, and the driver's log by op and shader."""
    if (
        sanitised
        or not (COMPILERS / "ready").exists()
        or not (bin_dir / "../tests/bin/compile_shaders").exists()
    ):
        pytest.skip("this needs `make compilers`, libdrm's headers and the optimised build")

    def compile_with(driver, products, **settings):
        (libraries,) = MESA.glob("lib/*-linux-gnu")
        (manifest,) = MESA.glob(f"share/vulkan/icd.d/{driver}_icd*.json")
        environment = {
            "VK_DRIVER_FILES": manifest,
            "LD_LIBRARY_PATH": libraries,
            "XDG_CACHE_HOME": os.devnull,
        }
        environment |= {"MESA_SHADER_CACHE_DISABLE": "true", "NODEVICE_SELECT": 1} | settings
        done = run(
            "../tests/bin/compile_shaders",
            cwd=tmp_path,
            env={name: str(v) for name, v in environment.items()},
        )
        logs = {}
        for op, shader, log in re.findall(r"^== (\S+) (\w+)\n(.*?)(?=^== |\Z)", done.stderr, re.M | re.S):
            logs[op, shader] = logs.get((op, shader), "") + log
        assert {("large", products[0]), ("quantised", products[1])} <= logs.keys()
        return int(done.stdout.split()[0]), logs

    return compile_with


def numbers(pattern, log):
    found = [int(number) for number in re.findall(pattern, log, re.M)]
    assert found, pattern
    return found


@pytest.mark.parametrize("chip", RADEONS)
def test_radv_spills_nothing_and_uses_the_quick_instructions(compile_shaders, chip):
    shared_bytes, logs = compile_shaders(
        "radeon", RADEONS[chip], RADV_FORCE_FAMILY=chip, RADV_DEBUG="shaderstats,nocache,cs,asm"
    )
    for (op, shader), log in logs.items():
        assert max(numbers(r"^(?:Spilled VGPRs|Scratch size): (\d+)", log)) == 0, (op, shader)
        assert max(numbers(r"^LDS size: (\d+)", log)) <= min(shared_bytes, 32 << 10), (
            op,
            shader,
        )  # Windows' limit
        if shader.endswith("matrices"):
            assert "v_wmma" in log and "ds_load_u16" not in log, (op, shader)
    if RADEONS[chip] == PLAIN:  # a thread has 64 sums
        assert logs["quantised", "product_integers"].count("v_dot4") >= 64
        assert logs["rounded", "product_halves"].count("v_pk_fma") >= 64


@pytest.mark.parametrize("card", ARCS)
def test_anv_spills_nothing(compile_shaders, bin_dir, tmp_path, card):
    pci_id, products = ARCS[card]
    (tmp_path / "node").touch()
    mock = {"LD_PRELOAD": bin_dir.parent / "tests/bin/libmock_i915.so", "MOCK_NODE": "node"}
    shared_bytes, logs = compile_shaders("intel", products, MOCK_PCI_ID=pci_id, INTEL_DEBUG="cs", **mock)
    for (op, shader), log in logs.items():
        assert max(numbers(r"^SIMD\d+ shader:.* (\d+):\d+ spills:fills", log)) == 0, (op, shader)
        tiles = set(re.findall(r"^decl_var shared .* uvec4\[(\d+)\] (\S+)", log, re.M))
        assert tiles or not shader.startswith(("product", "attention"))
        assert 16 * sum(int(words) for words, _ in tiles) <= min(shared_bytes, 64 << 10), (op, shader)


# Cards with less than 128 KiB of shared memory never run attention_128 itself.
MAIN_KERNELS = (
    r"(?:product_bytes|attention_(?:64|128_small|128_alone|512|sample)|conv_\d+)_\w+"
    r"|norm_to_bytes|pack_q4_k|attention_bytes\w*|make_key_tiles|product_halves|conv_general|pack_rows"
)


def assemble(ptxas, ptx, sm, tmp_path, kernels):
    """The bytes that each of the kernels with that pattern spills."""
    if not ptx.exists() or not ptxas:
        pytest.skip("this needs a build with CUDA, and `make compilers`")
    names = re.findall(rf"\.entry ({kernels})\(", ptx.read_text())
    command = [ptxas, "-v", f"-arch=sm_{sm}", f"--entry={','.join(names)}", ptx, "-o", tmp_path / "code"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {k: int(n) for k, n in re.findall(r"properties for (\w+)\n.* (\d+) bytes spill stores", log)}


@pytest.mark.parametrize(("ending", "sm"), [("_sm75", 75), ("", 86), ("_from90", 120)])
def test_ptxas_spills_nothing_in_the_main_kernels(bin_dir, tmp_path, ending, sm):
    """tests/packaging/test_cuda_setup.py holds them to each card's shared memory."""
    ptxas = shutil.which("ptxas", path=os.pathsep.join([os.environ["PATH"], "/usr/local/cuda/bin"]))
    ptx = bin_dir.parent / f"src/backends/cuda/cuda_kernels{ending}/all.ptx"
    spills = assemble(ptxas, ptx, sm, tmp_path, MAIN_KERNELS)
    assert len(spills) >= 8
    assert {kernel: count for kernel, count in spills.items() if count > 0} == {}


@pytest.mark.parametrize(("ending", "sm"), [("_sm75", 75), ("", 80), ("_from90", 90), ("_sm90", "90a")])
def test_the_assembler_of_cuda_12_0_takes_the_ptx_for_older_drivers(bin_dir, tmp_path, ending, sm):
    """It checks the whole text, whichever kernel it is asked for."""
    ptxas = shutil.which(COMPILERS / "nvidia/cuda_nvcc/bin/ptxas")
    ptx = bin_dir.parent / f"src/backends/cuda/cuda_kernels{ending}.ptx"
    assert assemble(ptxas, ptx, sm, tmp_path, "product_bytes_128|hopper_128_bytes")
