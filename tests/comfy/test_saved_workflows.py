"""Workflows as ComfyUI's editor saves them, through `gesso run --workflow --print-workflow`."""

import gzip
import json
import time
from importlib import resources
from pathlib import Path

import pytest
from PIL import Image, PngImagePlugin

TEMPLATES = resources.files("comfyui_workflow_templates_json") / "templates"
CONVERTED = json.loads(gzip.decompress((Path(__file__).parent / "templates/converted.json.gz").read_bytes()))


@pytest.fixture
def convert(run, tmp_path):
    """Gives the graph, or with status=1 the message."""

    def converted(workflow, *changes, status=0):
        path = workflow if isinstance(workflow, Path) else tmp_path / "workflow.json"
        if not isinstance(workflow, Path):
            path.write_bytes(workflow if isinstance(workflow, bytes) else json.dumps(workflow).encode())
        flags = [word for change in changes for word in ("--set", change)]
        done = run("gesso", "run", "--workflow", path, "--print-workflow", *flags, status=status, timeout=20)
        return done.stderr if status else json.loads(done.stdout)

    return converted


def assert_same(expected, graph, theirs, ours):
    """The editor renumbers nodes whose ids two subgraphs share, so nodes are matched by their links."""
    wanted, got = expected[theirs], graph[ours]
    assert got["class_type"] == wanted["class_type"]
    links = [
        {name for name, value in node["inputs"].items() if isinstance(value, list)} for node in (wanted, got)
    ]
    assert links[0] == links[1], (ours, got["class_type"])
    for name, value in wanted["inputs"].items():
        if isinstance(value, list):
            assert got["inputs"][name][1] == value[1]
            assert_same(expected, graph, value[0], got["inputs"][name][0])
        else:
            assert got["inputs"].get(name) == value, (ours, got["class_type"], name)


@pytest.mark.parametrize("name", CONVERTED)
def test_a_template_converts_as_in_the_editor(convert, name):
    expected, graph = CONVERTED[name], convert(Path(str(TEMPLATES / f"{name}.json")))
    outputs = [
        id
        for id, node in expected.items()
        if node.get("class_type", "").startswith(("Save", "Preview", "ImageCompare"))
    ]
    assert outputs
    for id in outputs:
        assert_same(expected, graph, id, id)


# ---- Small workflows ----


def saved(id, kind, values=(), mode=0, gives="STRING", **links):
    inputs = [{"name": name, "type": "STRING", "link": link} for name, link in links.items()]
    node = {"id": id, "type": kind, "mode": mode, "inputs": inputs, "outputs": [{"type": gives}]}
    return node | {"widgets_values": list(values)}


def sheet(*nodes, **more):
    """A link has the id of the node that it comes from."""
    return {"nodes": list(nodes), "links": [[node["id"], node["id"], 0, 0, 0, "*"] for node in nodes], **more}


def subgraph(id, *nodes):
    """Link 100 is its input, and its last node feeds its output."""
    links = [(node["id"], node["id"], 0) for node in nodes] + [(100, -10, 0), (101, nodes[-1]["id"], -20)]
    keys = ("id", "origin_id", "target_id")
    return {
        "id": id,
        "name": id,
        "nodes": list(nodes),
        "links": [dict(zip(keys, link, strict=True), origin_slot=0, target_slot=0) for link in links],
        "inputs": [{"name": "value", "type": "STRING", "linkIds": [100]}],
    }


def nested(depth, copies=1):
    definitions = [subgraph("s0", saved(1, "PrimitiveString", ["inner"], value=100))]
    for level in range(1, depth):
        definitions.append(
            subgraph(f"s{level}", *(saved(i + 1, f"s{level - 1}", value=100) for i in range(copies)))
        )
    uses = saved(1, f"s{depth - 1}", ["outer"]), saved(2, "PreviewAny", source=1)
    return sheet(*uses, definitions={"subgraphs": definitions})


def test_the_editors_own_nodes_are_followed(convert):
    graph = convert(
        sheet(
            saved(1, "PrimitiveString", ["a"]),
            saved(2, "Reroute", any=1),
            saved(3, "SetNode", ["name"], any=2),
            saved(4, "GetNode", ["name"]),
            saved(5, "PrimitiveString", ["bypassed"], mode=4, value=4),
            saved(6, "PrimitiveString", ["muted"], mode=2),
            saved(7, "PrimitiveNode", [", ", "fixed"]),
            saved(8, "StringConcatenate", ["x", "own", "z"], string_a=5, string_b=6, delimiter=7),
            saved(9, "Note", ["a note"]),
        )
    )
    assert list(graph) == ["1", "8"]
    assert graph["8"]["inputs"] == {"string_a": ["1", 0], "string_b": "own", "delimiter": ", "}


def test_a_value_passes_through_32_subgraphs(convert):
    inner = ":".join(["1"] * 33)
    graph = convert(nested(32))
    assert graph["2"]["inputs"]["source"] == [inner, 0] and graph[inner]["inputs"] == {"value": "outer"}
    assert convert(nested(32), "1.value=a=b")[inner]["inputs"] == {"value": "a=b"}


def test_older_editors_list_the_widgets_of_a_subgraph(convert):
    workflow = nested(1)
    workflow["nodes"][0] |= {"properties": {"proxyWidgets": [["1", "other"], ["-1", "value"]]}}
    workflow["nodes"][0]["widgets_values"] = [None, "listed"]
    assert convert(workflow)["1:1"]["inputs"] == {"value": "listed"}


@pytest.mark.parametrize(
    ("workflow", "cause"),
    [
        (nested(33), "nested more than 32 deep"),
        (nested(30, copies=2), "more than 50000 nodes"),
        (sheet(saved(1, "a"), definitions={"subgraphs": [subgraph("a", saved(1, "a"))]}), "contains itself"),
        (
            sheet(saved(1, "Reroute", a=2), saved(2, "Reroute", a=1), saved(3, "PreviewAny", source=1)),
            "circle",
        ),
        (sheet(saved(1, "Note"), saved(1, "Note")), "two nodes have the id 1"),
        (sheet(saved(1, "CLIPTextEncode", ["{" * 99])), "node 1: braces are nested"),
        ({"name": "a recipe"}, "not a ComfyUI workflow"),
        (b"[" * 999, "nested more than"),
        (b"", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_converted_is_refused(convert, workflow, cause):
    assert cause in convert(workflow, status=1)


def test_ten_thousand_reroutes(convert):
    chain = [saved(i, "Reroute", any=i - 1) for i in range(2, 10000)]
    graph = convert(
        sheet(saved(1, "PrimitiveString", ["a"]), *chain, saved(10000, "PreviewAny", source=9999))
    )
    assert graph["10000"]["inputs"] == {"source": ["1", 0]}


def test_choices_comments_and_names_are_filled_in(convert):
    text = "a {red|{blue|green}} /* not this */fox \\{x\\} (y\\) // nor this"
    name = "%date:yyyy-MM%/%KSampler.seed%_%width%"
    nodes = [saved(i, "CLIPTextEncode", [text]) for i in range(1, 100)]
    seed = 2**64 - 1
    month = time.strftime("%Y-%m")
    graph = convert(
        sheet(*nodes, saved(100, "KSampler", [seed, "randomize", 7]), saved(101, "SaveImage", [name]))
    )
    texts = {node["inputs"]["text"] for node in graph.values() if "text" in node["inputs"]}
    assert texts == {f"a {colour} fox {{x}} (y\\) " for colour in ("red", "blue", "green")}
    assert (int(graph["100"]["inputs"]["seed"]), graph["100"]["inputs"]["steps"]) == (seed, 7)
    assert graph["101"]["inputs"]["filename_prefix"] in {
        f"{m}/{seed}_%width%" for m in (month, time.strftime("%Y-%m"))
    }


# ---- Files and changes ----

GRAPH = {
    "3": {"class_type": "KSampler", "inputs": {"seed": 1, "cfg": 0.1}, "_meta": {"title": "Pass 1.5"}},
    "6": {"class_type": "CLIPTextEncode", "inputs": {"text": "{as|is} é"}},
    "7": {"class_type": "CLIPTextEncode", "inputs": {"text": ["9", 0]}},
}


def test_every_kind_of_file_gives_the_graph(convert, tmp_path):
    assert convert(b"\xef\xbb\xbf" + json.dumps(GRAPH, indent=1).replace("\n", "\r\n").encode()) == GRAPH
    assert convert({"prompt": GRAPH, "client_id": "a"}) == GRAPH
    picture, chunks, exif = Image.new("RGB", (4, 4)), PngImagePlugin.PngInfo(), Image.Exif()
    chunks.add_text(
        "prompt", json.dumps(GRAPH | {"8": {"class_type": "LoadImage", "is_changed": [float("nan")]}})
    )
    picture.save(tmp_path / "a.png", pnginfo=chunks)
    assert convert(tmp_path / "a.png")["3"] == GRAPH["3"]
    exif[0x010F] = "workflow:" + json.dumps(sheet(saved(1, "PrimitiveString", ["a"])))
    picture.save(tmp_path / "a.webp", exif=exif)
    assert convert(tmp_path / "a.webp")["1"]["inputs"] == {"value": "a"}
    picture.save(tmp_path / "plain.png")
    assert "holds no ComfyUI workflow" in convert(tmp_path / "plain.png", status=1)


def test_an_input_is_set_by_id_title_or_class(convert):
    graph = convert(GRAPH, "KSampler.seed=18446744073709551615", "Pass 1.5.cfg=2.5", "3.steps=4", "7.text=12")
    assert graph["3"]["inputs"] == {"seed": str(2**64 - 1), "cfg": 2.5, "steps": 4}
    assert graph["7"]["inputs"] == {"text": "12"}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("3.sede=1", "no such input. It has: seed, cfg"),
        ("4.seed=1", "no such node. It has 3.seed (Pass 1.5)"),
        ("CLIPTextEncode.text=a", "Use an id: 6, 7"),
        ("3.seed=1.5", "needs a whole number"),
        ("3.seed", "is not NODE.INPUT=VALUE"),
    ],
)
def test_a_change_that_would_do_nothing_is_refused(convert, change, cause):
    assert cause in convert(GRAPH, change, status=1)
