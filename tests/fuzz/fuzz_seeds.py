"""python3 tests/fuzz/fuzz_seeds.py TARGET FOLDER writes a target's FOLDER/seeds/ and FOLDER/dictionary.

The top of each target's C file says what an input is. Every seed is one that its parser takes.
"""

import base64
import json
import re
import shlex
import struct
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FORMATS = ROOT / "tests/formats/data"


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def header_and_data(tensors: dict[str, tuple[str, list[int], bytes]], **metadata: str) -> bytes:
    header: dict[str, object] = {"__metadata__": metadata}
    data = b""
    for name, (dtype, shape, stored) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data) + len(stored)]}
        data += stored
    return compact(header) + b"\0" + data


def safetensors() -> Iterator[bytes]:
    yield (FORMATS / "views.safetensors").read_bytes()
    for dtype, size in {"F32": 4, "F16": 2, "BF16": 2, "F64": 8, "F8_E5M2": 1, "I64": 8, "F4": 1}.items():
        yield header_and_data({"a": (dtype, [2, 1], bytes(range(2 * size))), "b": (dtype, [0], b"")})
    scale = ("F32", [2, 1], struct.pack("<2f", 0.5, 3))
    rotated = {"format": "int8_tensorwise", "convrot": True, "params": {"convrot_groupsize": 4}}
    for dtype, description in ("I8", rotated), ("U8", {"format": "float8_e4m3fn"}):
        layer = {"m.a.weight": (dtype, [2, 16], bytes(range(32))), "m.a.weight_scale": scale}
        note = compact(description)
        yield header_and_data(layer | {"m.a.comfy_quant": ("U8", [len(note)], note)})
        yield header_and_data(layer, _quantization_metadata=json.dumps({"layers": {"a": description}}))
    for part in "scale_weight", "weight_scale_2":
        yield header_and_data({"weight": ("F8_E4M3", [2, 2], b"1234"), part: scale})
    yield compact({"weight_map": {"weight": "a", "weight_scale": "b"}})
    yield compact({"metadata": {}, "weight_map": {"weight": "more/c"}})


def gguf_text(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def gguf_file(keys: dict[str, bytes], tensors: dict[str, tuple[int, list[int], int]]) -> bytes:
    """A key has its type and value. A tensor has its type, shape and bytes."""
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys))
    header += b"".join(gguf_text(key) + value for key, value in keys.items())
    data = b""
    for name, (kind, shape, size) in tensors.items():
        header += gguf_text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, len(data))
        data += bytes(37 * i % 251 for i in range(size + -size % 32))
    return header + bytes(-len(header) % 32) + data


def gguf() -> Iterator[bytes]:
    for kind in (0, 1, 2, 3, 6, 7, 8, 10, 11, 12, 13, 14, 16, 20, 23, 24, 26, 28, 30):
        yield gguf_file({}, {"a": (kind, [256, 1], 272) if 1 < kind < 24 else (kind, [2, 2], 32)})
    yield gguf_file({}, {"a.weight": (24, [4, 2], 8), "a.weight_scale": (1, [2], 4)})
    keys = {
        "general.alignment": struct.pack("<II", 4, 32),
        "general.name": struct.pack("<I", 8) + gguf_text("a"),
        "split.count": struct.pack("<IH", 2, 1),
        "nested": struct.pack("<IIQIQ", 9, 9, 1, 8, 2) + gguf_text("a") + gguf_text(""),
        "comfy.gguf.orig_shape.a": struct.pack("<IIQ3i", 9, 5, 3, 4, 2, 8),
        "comfy.gguf.orig_shape.b": struct.pack("<IIQq", 9, 11, 1, 2),
    }
    yield gguf_file(keys, {"a": (8, [32, 2], 68), "b": (0, [2], 8)})


def pickled_tensor(
    storage: bytes, key: bytes, shape: list[int], strides: list[int], rest: bytes = b""
) -> bytes:
    sizes = b"".join(b"(" + b"".join(b"K%c" % n for n in numbers) + b"t" for numbers in (shape, strides))
    reference = b"(U\7storagectorch\n%sStorage\nU\1%sU\3cpuK\4NtQ" % (storage, key)
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + reference + b"K\0" + sizes + b"\x89}" + rest + b"tR"


def torch() -> Iterator[bytes]:
    for name in "views", "views-protocol-4", "views-stream", "views-zip64", "odd":
        yield (FORMATS / f"{name}.pth").read_bytes()
    start = b"\x80\2\x8a\nl\xfc\x9c\x46\xf9 j\xa8P\x19.\x80\2M\xe9\3.\x80\2}.\x80\2"
    end = b".\x80\2](U\1aU\1be." + struct.pack("<Q4bQ4f", 4, 1, 2, 3, 4, 4, 1, 2, 3, 4)
    weight = b"U\6weight" + pickled_tensor(b"Char", b"a", [2, 2], [1, 2])
    scale = b"U\x0cweight_scale" + pickled_tensor(b"Float", b"b", [2], [2], b"}")
    yield start + b"}(" + weight + scale + b"u" + end
    yield start + b"ccollections\nOrderedDict\nq\1](](" + weight + b"e](" + scale + b"ee\x85R" + end


TEXTS = [
    "a lovely cat holding a sign says 'anima.cpp', it's 12:30\r\n\n  ",
    "猫が好き。한국어 \u1100\u1161\u11a8 Привет مرحبا สวัสดี",
    "e\u0301\u0323 \u212b ﬁ ª\u0301 ｶﾞ \u0958 👩‍👩‍👧 🇯🇵 \u00a0\u2581\u200b",
    "<|im_start|>user\n<think>\u0338</think></s><extra_id_7><pad><unk>",
]


def tokenizers() -> Iterator[bytes]:
    yield from (text.encode() for text in TEXTS)


def prompt() -> Iterator[bytes]:
    yield from tokenizers()
    yield rb"a (red (fox):2) [dim [x]] (y:-.5) (z:+1.) ([a)b] BREAK miku \(vocaloid\) \\ (open"
    yield b"a <lora:a:0.8> fox<lora:b:-1e-2><lora:more/b.gguf:1> <lora:a.safetensors:1>"
    yield b"<lora:../beside:0> <lora:a> <lyco:b:te=1:unet=0.5> <lora:x"
    yield b'<exif:UserComment><rdf:Alt><rdf:li xml:lang="x-default">a &amp; &#x732B;&#10;</rdf:li>'
    yield b"<sdcpp:parameters>&lt;a&gt; &quot;&apos;</sdcpp:parameters>"
    for order, mark, comment in (
        (">", b"MM", b"UNICODE\0" + "a 🦊".encode("utf-16-be")),
        ("<", b"II", b"UNICODE\0" + "\ufeff猫".encode("utf-16-le")),
        ("<", b"II", b"ASCII\0\0\0caf\xe9"),
    ):
        first = struct.pack(order + "HIH HHIHH HHII I", 42, 8, 2, 0x112, 3, 1, 6, 0, 0x8769, 4, 1, 38, 0)
        yield mark + first + struct.pack(order + "HHHIII", 1, 0x9286, 7, len(comment), 56, 0) + comment


def parameters() -> list[bytes]:
    """The texts of a picture of Gesso's first release, of one from A1111, and of one that used everything."""
    png = (ROOT / "tests/cli/data/gesso-0.1.0.png").read_bytes()
    start = png.index(b"tEXtparameters\0")
    recorded = {
        "prompt": {"positive": "a", "negative": ""},
        "sampling": {"steps": 2, "eta": 0.5, "flow_shift": 1, "custom_sigmas": [1, 0.5]},
        "loras": [{"name": "a.safetensors", "multiplier": 0.5}],
        "hires": {"enabled": True, "upscaler": "Lanczos", "scale": 2, "steps": 1, "denoising_strength": 0.5},
        "gesso": {
            "init_image": "i",
            "mask": {"name": "m", "blur": 1},
            "upscale": {"model": "up", "repeats": 1},
        },
    }
    return [
        png[start + len(b"tEXtparameters\0") : start + 4 + int.from_bytes(png[start - 4 : start], "big")],
        b"a (fox:1.2)\r\nNegative prompt: b\r\nSteps: 3, Sampler: DPM++ 2M Karras, CFG scale: 2.5, Seed: 7, "
        b'Size: 24x16, Model: demo, RNG: NV, Lora hashes: "a: 1, b: 2", Denoising strength: 0.5, Eta: inf, '
        b"Hires upscale: 2, Hires resize: 32x32, Hires steps: 2, Hires upscaler: Latent, Clip skip: 2, "
        b"Inpaint area: Only masked, Masked content: fill, Mask blur: 4, Custom Sigmas: [1, 0.5]",
        b"a\nSteps: 2, Size: 16x16, Schedule type: Automatic, Version: Gesso, SDCPP: " + compact(recorded),
    ]


def flags() -> Iterator[bytes]:
    def command(line: str, file: bytes = b"") -> bytes:
        return "\n".join(shlex.split(line)).encode() + b"\n\n" + file

    sd_cli = "sd-cli --diffusion-model d.gguf --llm l.gguf --vae v.gguf -p 'a <lora:a:1>' -W 32 -H 16 "
    for rest in (
        "--cfg-scale 4.5 --fa --steps 2 --sampling-method euler_a --scheduler sgm_uniform -v --type q8_0",
        "-M img_gen --lora-model-dir loras --conv-direct on --flash-attn vae=off,te=on --rng cpu -s 61409",
        "--backend diffusion=cuda0,te=cpu,vae=gpu --max-vram cuda0=6,-1 --max-ram 2 --max-buffer 64 -t 2",
        "-b 3 -o out/%03d%%.webp --output-begin-idx 5 --sigmas [1,0.5,0] --eta 1 --flow-shift 2",
        "--cache-mode off --slg-scale 0 --video-frames 1 --auto-fit on --preview proj --preview-interval 2",
        "--extra-sample-args guidance_schedule=1x5+4x15,apg_eta=0.5,alpha=1 --scheduler beta --circularx",
        "--cache-mode dbcache --cache-option threshold=0.2,Fn=8 --scm-mask 1,0 --scm-policy static --steps 2",
        "-i picture.png --image-preprocess target=init,mode=fit-pad,width=8,height=9,pad_color=#102030",
        "-r picture.png --image-preprocess target=ref,index=0,mode=crop,width=16,height=20,anchor=top",
        "--tensor-type-rules attn=f16 --model-args chroma_use_dit_mask=1",
        "-i picture.png --strength 0.5 --mask picture.png --mask-blur 1 --only-masked --mask-padding 2",
        "-r picture.png --ref-image-args vae_input_max_pixels=256,resize_before_vae=1 --img-cfg-scale 7",
        "--hires --hires-scale 1.5 --hires-steps 1 --hires-upscaler Lanczos --hires-denoising-strength 0.5",
        "--hires --hires-width 64 --hires-sigmas 0.5,0 --hires-upscalers-dir upscalers --hires-upscaler up",
    ):
        yield command(sd_cli + rest)
    for line in (
        "sd-cli -M metadata --image picture.png --metadata-format json",
        "sd-server -m demo --listen-ip 127.0.0.1 --listen-port 7399 --vae-tiling",
        "serve --models-dir models --allow-host a --allow-host b --idle-release 5",
        "run demo -p a -n b -s -1 -i picture.png -W 16 --prompt-weights --json --variant base",
        "bench demo --repeats 2 --precision f32 --without bf16",
        "convert a.pth -o b.gguf --type q4_K --tensor-type-rules a=f16",
        "upscale picture.png --upscale-model up.pth --upscale-repeats 2",
        "plan demo --device-profile strix-halo",
        *("pull klein-4b", "list --json", "devices -v", "inspect a.gguf", "run --help"),
    ):
        yield command(line)
    for text in parameters():
        yield command("run --lora-model-dir loras --hires-upscalers-dir upscalers --from in", text)
    for encoding in "utf-8-sig", "utf-16-le", "utf-16-be":
        text = ("\ufeff" * ("16" in encoding) + " a 🦊\r\n\u00a0[b] {c|d}\r").encode(encoding)
        yield command("run demo --prompt-file in", text)
        yield command("run demo --prompts in", text)
    lines = [
        {
            "prompt": "a\nb",
            "negative_prompt": "c",
            "width": 16,
            "--steps": 2,
            "seed": "7",
            "sampler": "euler",
        },
        {
            "sigmas": [1, 0.5],
            "cfg-scale": 1.5,
            "ref_image": ["picture.png"],
            "prompt_weights": True,
            "eta": None,
        },
        {"init_img": "picture.png", "strength": 0.5, "hires": True, "hires_scale": 2, "hires_steps": 1},
    ]
    for settings in lines:
        yield command("run demo -p a -b 2 --prompts in", compact(settings) + b"\nplain\n")
    profile = {"total_mib": 8192, "free_mib": 4096, "max_buffer_mib": 1024, "overhead_mib": 64, "bf16": True}
    yield command("plan demo --device-profile in", compact(profile | {"backend": "cuda", "description": "a"}))


def png_with_alpha() -> bytes:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    head, pixels = (
        struct.pack(">IIBBBBB", 16, 16, 8, 4, 0, 0, 0),
        zlib.compress((b"\0" + b"\xff\0\x80\xff" * 8) * 16),
    )
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + head) + chunk(b"IDAT" + pixels) + chunk(b"IEND")


def bodies() -> Iterator[tuple[str, dict[str, object]]]:
    picture = base64.b64encode(png_with_alpha()).decode()
    sampling = {
        "sample_steps": 2,
        "sample_method": "k_dpmpp_2m",
        "scheduler": "karras",
        "eta": 1,
        "flow_shift": 2,
    }
    guidance = {"txt_cfg": 2, "img_cfg": 2, "distilled_guidance": 3, "slg": {"scale": 0}}
    hires = {"enabled": True, "upscaler": "up", "scale": 2, "steps": 1, "denoising_strength": 0.5}
    loras = [{"path": "a", "multiplier": 0.5, "is_high_noise": False}]
    native: list[dict[str, object]] = [
        {"model": "demo", "negative_prompt": "b", "width": 16, "height": 32, "seed": 1, "rng": "cpu"},
        {"sample_params": sampling, "batch_count": 2, "clip_skip": -1, "prompt_weights": 1},
        {"sample_params": {"guidance": guidance, "custom_sigmas": [1, 0.5], "shifted_timestep": 0}},
        {"hires": hires, "lora": loras, "output_format": "jpeg", "output_compression": 50},
        {"hires": {"enabled": 1, "target_width": 96, "target_height": 0, "custom_sigmas": [0.5, 0]}},
        {"init_image": picture, "mask_image": picture, "strength": 0.5, "mask_blur": 1, "mask_fill": True},
        {"init_image": picture, "mask_image": picture, "only_masked": "true", "mask_padding": 1},
        {"ref_images": [picture], "ref_image_args": "preset=flux2", "auto_resize_ref_image": False},
        {"sample_params": {"extra_sample_args": "guidance_schedule=2x1,gamma=1"}, "circular_x": True},
        {"cache_mode": "spectrum", "cache_option": "w=0.5;m=2", "scm_mask": "1", "scm_policy_dynamic": True},
        {"init_image": picture, "image_preprocess": "target=init,mode=crop-resize,width=8,height=4"},
        {"preview": "proj", "preview_interval": 2, "embed_image_metadata": False, "image_preprocess": ["a"]},
    ]
    yield from (("/sdcpp/v1/img_gen", body) for body in native)
    yield "/gesso/v1/plan", {"cache_mode": "off", "control_frames": [], "control_image": None}
    yield "/sdcpp/v1/upscale", {"image": "data:image/png;base64," + picture, "upscaler": "up", "repeats": 1}

    openai = "/v1/images/generations"
    yield (
        openai,
        {"model": "other", "n": 2, "size": "16x32", "stream": False, "steps": 2, "guidance_scale": 2},
    )
    yield openai, {"prompt": 'a <lora:a:1><sd_cpp_extra_args>{"seed":2}</sd_cpp_extra_args>', "size": "auto"}

    txt2img = "/sdapi/v1/txt2img"
    yield (
        txt2img,
        {"width": 16, "height": 16, "steps": 2, "cfg_scale": 1, "seed": -1, "batch_size": 2, "n_iter": 2},
    )
    yield txt2img, {"sampler_name": "DPM++ 2M Karras", "alwayson_scripts": {"ControlNet": {"args": []}}}
    yield (
        txt2img,
        {"sampler_index": "Euler a", "override_settings": {"sd_model_checkpoint": "other"}, "tiling": 1},
    )
    yield txt2img, {"enable_hr": True, "hr_scale": 2, "hr_upscaler": "Latent", "hr_second_pass_steps": 1}
    yield (
        txt2img,
        {"enable_hr": True, "hr_resize_x": 96, "denoising_strength": 0.5, "extra_images": [picture]},
    )
    inpainting = {"mask": picture, "inpaint_full_res": 1, "inpainting_mask_invert": 1, "inpainting_fill": 0}
    yield "/sdapi/v1/img2img", {"init_images": [picture], "denoising_strength": 0.5} | inpainting
    yield "/sdapi/v1/options", {"sd_model_checkpoint": "other"}


def form(*parts: tuple[str, bytes]) -> bytes:
    heading = b'--bb\r\nContent-Disposition: form-data; name="%s"\r\n\r\n'
    body = b"".join(heading % name.encode() + value + b"\r\n" for name, value in parts) + b"--bb--\r\n"
    return b"Content-Type: multipart/form-data; boundary=bb\n\n" + body


def requests() -> Iterator[bytes]:
    picture = png_with_alpha()
    for key in b"", b"Authorization: Bearer key\n":
        for path, body in bodies():
            yield f"POST {path}\n".encode() + key + b"\n" + compact({"prompt": "a"} | body)
        edit = b"POST /v1/images/edits\n" + key
        yield edit + form(
            ("prompt", b"a"), ("image", picture), ("mask", picture), ("n", b"2"), ("seed", b"1")
        )
        yield edit + form(("image[]", picture), ("image[]", picture), ("model", b"other"), ("prompt", b"a"))
    yield from (b"POST /gesso/v1/settings\n\n" + text for text in parameters())
    yield b"GET /sdcpp/v1/capabilities\nAuthorization: Basic dTprZXk=\nmodel: other\n\n"
    yield b"GET /page/index.html\nHost: a.test:80\nOrigin: https://b.test\nContent-Length: 0\n\n"
    yield b"OPTIONS /sdcpp/v1/jobs/a/cancel\nHost: [::1]:80\nOrigin: http://localhost:1\n\n"


def graphs() -> Iterator[bytes]:
    def api(kind: str, **inputs: object) -> dict[str, object]:
        return {"class_type": kind, "inputs": inputs}

    def saved(id: int, kind: str, values: list[object], mode: int = 0, **links: int) -> dict[str, object]:
        inputs = [{"name": name, "type": "*", "link": link} for name, link in links.items()]
        return {"id": id, "type": kind, "mode": mode, "inputs": inputs, "widgets_values": values}

    load, image = api("LoadImage", image="a.png"), ["1", 0]
    for middle in (
        api("ImageScale", image=image, upscale_method="lanczos", width=8, height=0, crop="center"),
        api("ImageCrop", image=image, width=2, height=2, x=1, y=1),
        api("ImageBatch", image1=image, image2=image),
        api("MaskToImage", mask=["1", 1]),
        api("ComfySwitchNode", switch=True, on_true=image, on_false=image),
        api("ImagePadForOutpaint", image=image, left=8, top=0, right=0, bottom=0, feathering=1),
    ):
        yield compact(
            {"1": load, "2": middle, "3": api("SaveImage", images=["2", 0], filename_prefix="a/%width%")}
        )
    keys = ("id", "origin_id", "origin_slot", "target_id", "target_slot")
    subgraph = {
        "id": "s",
        "inputs": [{"name": "value", "type": "STRING", "linkIds": [1]}],
        "nodes": [saved(1, "PrimitiveString", ["{a|b}"], value=1)],
        "links": [dict(zip(keys, link, strict=True)) for link in ((1, -10, 0, 1, 0), (2, 1, 0, -20, 0))],
    }
    nodes = [
        saved(1, "s", ["a"]) | {"properties": {"proxyWidgets": [["-1", "value"]]}},
        saved(2, "SetNode", ["n"], any=1),
        saved(3, "GetNode", ["n"]),
        saved(4, "Reroute", [], any=3),
        saved(5, "PrimitiveString", ["b"], 4, value=4),
        saved(6, "PreviewAny", [], source=5),
        saved(7, "CLIPTextEncode", ["{a|b} /* c */"]),
        saved(8, "LoadImage", ["a.png", "image"]),
        saved(9, "SaveImage", ["%date:yy%%LoadImage.image%"], images=8),
    ]
    links = [[id, id, 0, 0, 0, "*"] for id in range(1, 9)]
    yield compact({"nodes": nodes, "links": links, "definitions": {"subgraphs": [subgraph]}})


# The seeds, the sources whose short strings make the dictionary, and more words for it.
TARGETS: dict[str, tuple[Callable[[], Iterator[bytes]], list[str], list[str]]] = {
    "safetensors": (
        safetensors,
        ["src/weights/safetensors.c", "src/weights/scales.c"],
        ["\ufeff", "\\u0000"],
    ),
    "gguf": (gguf, ["src/weights/gguf.c", "src/weights/scales.c"], []),
    "torch": (
        torch,
        ["src/weights/torch.c", "src/weights/scales.c"],
        ["PK\1\2", "PK\5\6", "PK\6\6", "PK\6\7"],
    ),
    "tokenizers": (tokenizers, [], [*set("".join(TEXTS)), "\u11a7", "'ll", "<|im_end|>", "</s>"]),
    "prompt": (
        prompt,
        ["src/text/prompt.c", "src/pictures/image_text.c", "src/request/tags.c"],
        ["<lora:", ":1>", ":3e38>", "../", "beside", ":999)", "\ufeff", "\ufffe", "\u4e00", "\u3000"],
    ),
    "flags": (
        flags,
        ["apps/common/*.c", "src/request/*.c", "src/engine/pr*.c", "src/sample/*.c"],
        ["\nSteps: ", "\r\n"],
    ),
    "requests": (
        requests,
        ["apps/server/*/*.c", "src/request/**/*.c", "src/sample/*.c"],
        ["\\n", "\\r", "../"],
    ),
    "graphs": (
        graphs,
        ["src/comfy/**/*.c"],
        ["-10", "-20", "18446744073709551615", "NaN", "{a|b}", "/*", "%date:yyyy%", "../", " [temp]"],
    ),
}


def write_seeds(target: str, folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    seeds = {folder / f"{number:03}": seed for number, seed in enumerate(TARGETS[target][0]())}
    for path, seed in seeds.items():
        path.write_bytes(seed)
    return list(seeds)


def write_dictionary(target: str, path: Path) -> None:
    _, patterns, more = TARGETS[target]
    words = set(more)
    for source in (source for pattern in patterns for source in ROOT.glob(pattern)):
        for literal in re.findall(r'"((?:[^"\\\n]|\\.)*)"', source.read_text()):
            words.update(
                w for w in literal.split(", ") if re.fullmatch(r"[^%\\]{2,32}", w) and w.count(" ") < 3
            )
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in sorted(words))
    path.write_text("".join(f'"{word}"\n' for word in escaped))


if __name__ == "__main__":
    write_seeds(sys.argv[1], Path(sys.argv[2]) / "seeds")
    write_dictionary(sys.argv[1], Path(sys.argv[2]) / "dictionary")
