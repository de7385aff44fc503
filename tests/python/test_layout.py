"""The binding against the headers, by the word of the C compiler."""

import ctypes as c
import re
import runpy
import subprocess
import typing
from pathlib import Path

import gesso
import pytest
from gesso import _errors, _native

INCLUDE = Path(__file__).resolve().parents[2] / "include"
HEADERS = sorted(INCLUDE.glob("*.h"))
HEADER = re.sub(r"/\*.*?\*/", "", "".join(map(Path.read_text, HEADERS)), flags=re.DOTALL)
STRUCTS = dict(re.findall(r"typedef struct (\w+) \{(.*?)\}", HEADER, re.DOTALL))


def members(struct: str) -> list[str]:
    body = re.sub(r"\(\*(\w+)\)\(.*?\)", r"\1", STRUCTS[struct], flags=re.DOTALL)
    return re.findall(r"(\w+)(?:\[\d+\])?[,;]", body)


def c_type(kind: typing.Any) -> str:
    """The types that a member or parameter of this kind may have, as cases of a _Generic."""
    scalars = {c.c_int: "int: 1, unsigned: 1", c.c_int64: "int64_t: 1", c.c_uint64: "uint64_t: 1"}
    scalars |= {c.c_float: "float: 1", c.c_double: "double: 1", c.c_void_p: "void *: 1"}
    scalars |= {c.c_char_p: "const char *: 1, const uint8_t *: 1", c.c_char * 2044: "char *: 1"}
    return scalars.get(kind) or f"{spelled(kind)}: 1"


def spelled(kind: typing.Any) -> str:
    names = {None: "void", c.c_int: "int", c.c_int64: "int64_t", c.c_float: "float", c.c_void_p: "void *"}
    names |= {c.c_char_p: "const char *", _native.Bytes: "const void *"}
    names |= {_native.OnResult: "gesso_status (*)(gesso_job *, int, void *, gesso_error *)"}
    on_file = "const char *, const char *, int, const void *, size_t, void *, gesso_error *"
    names |= {_native.OnFile: f"gesso_status (*)({on_file})"}
    if kind in names:
        return names[kind]
    if issubclass(kind, c.Structure):
        return kind.__name__
    if hasattr(kind, "_argtypes_"):
        return f"{spelled(kind._restype_)} (*)({', '.join(map(spelled, kind._argtypes_))})"
    return f"const {spelled(kind._type_)} *"


def compiles(conditions: list[str]) -> None:
    source = "".join(f"#include <{header.name}>\n" for header in HEADERS)
    source += "".join(f'_Static_assert({line}, "{line}");\n' for line in conditions)
    command = ["cc", "-std=c11", "-fsyntax-only", f"-I{INCLUDE}", "-xc", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", [name for name in STRUCTS if hasattr(_native, name)])
def test_a_struct_has_the_same_members_types_and_places(name):
    struct = getattr(_native, name)
    assert [field for field, _ in struct._fields_] == members(name)
    conditions = [f"sizeof({name}) == {c.sizeof(struct)}"]
    for field, kind in struct._fields_:
        conditions.append(f"offsetof({name}, {field}) == {getattr(struct, field).offset}")
        if kind is not _native.Opaque:
            conditions.append(f"_Generic((({name} *)0)->{field}, {c_type(kind)}, default: 0)")
    compiles(conditions)


def test_functions_have_the_same_parameters():
    def kind_of(declaration: str) -> type | None:
        words = declaration.split()
        kinds = {"void": None, "float": c.c_float, "gesso_value": _native.gesso_value}
        kinds |= {"size_t": c.c_size_t, "uint64_t": c.c_uint64}
        return c.c_void_p if "*" in declaration else kinds.get(words[0], c.c_int)

    for name, (result, *parameters) in _native.FUNCTIONS.items():
        declared_result, declared = re.search(rf"^([\w *]+)\b{name}\((.*?)\);", HEADER, re.M | re.S).groups()
        declared = re.sub(r"\(\*(\w+)\)\(.*?\)", r"*\1", declared, flags=re.S)
        assert parameters == [kind_of(p) for p in declared.split(",") if p != "void"], name
        assert kind_of(declared_result) == (
            result if result in (None, c.c_int, _native.gesso_value) else c.c_void_p
        ), name


@pytest.mark.parametrize(
    ("prefix", "names"),
    [
        ("GESSO_LIST_", _native.LISTS),
        ("GESSO_STAGE_", _native.STAGES),
    ],
)
def test_an_enum_has_the_same_values(prefix, names):
    declared = {name.lower(): int(value) for name, value in re.findall(rf"{prefix}(\w+) = (\d+)", HEADER)}
    assert declared == {name: value for value, name in enumerate(names)}


def test_each_status_has_its_exception():
    body = re.search(r"enum gesso_status \{(.*?)\}", HEADER, re.DOTALL)[1]
    declared = {int(n): name.title().replace("_", "") for name, n in re.findall(r"GESSO_(\w+) = (\d+)", body)}
    assert declared == {0: "Ok"} | {status: kind.__name__ for status, kind in _errors.BY_STATUS.items()}


def test_every_field_is_an_option(built):
    otherwise_set = {
        "size",
        "user",
        "on_progress",
        "on_preview",
        "on_warning",
        "loras",
        "lora_encoder_strengths",
    }
    otherwise_set |= {"lora_count", "sigma_count", "hires_sigma_count", "reference_count"}
    otherwise_set |= {"controls", "control_count", "region_count"}  # from lists such as control_net
    otherwise_set |= {"detailers", "detailer_count"}  # from ad_model and its lists
    otherwise_set |= {f"outpaint_{side}" for side in ("left", "right", "top", "bottom")}  # from outpaint
    otherwise_set |= {"on_result", "runtime"}
    otherwise_set |= {"init_profile", "init_profile_bytes"}  # which come with init_image
    fields = {*members("gesso_engine_options"), *members("gesso_request")}
    assert fields - {row["name"] for row in gesso.options()} == otherwise_set


def test_type_checkers_know_every_keyword(built):
    tool = runpy.run_path(str(INCLUDE.parent / "tools/make_python_keywords.py"))
    written = Path(gesso.__file__).with_name("_keywords.py").read_text()
    assert written == tool["source"](gesso.options()), "run tools/make_python_keywords.py"
