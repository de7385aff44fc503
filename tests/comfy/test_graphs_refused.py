"""A graph that cannot finish is refused before any work, with each fault at its node."""

import json
import time

import pytest
from graph_cases import BLOB, SCENE, SD1, SMALL, TINY, checkpoint, empty, file, graph_of, n, saved
from graph_models import write_kit
from graph_session import Session

NO_MEMORY = 5


def faults_by_class(answer):
    assert answer.status != 0 and answer.events == []
    errors = answer.refusal["node_errors"]
    return {errors[node]["class_type"]: types for node, types in answer.faults().items()}


def test_all_faults_come_at_once(session):
    parts = checkpoint("absent")
    latent = parts.sample(
        model=n.FreeU_V9(
            model=n.LoraLoaderModelOnly(model=parts.model, lora_name=file("gone"), strength_model=1)
        ),
        steps=0,
        cfg="much",
        sampler_name="quick",
        negative=parts.vae,
        latent_image=n.EmptyLatentImage(width=1 << 20, height=64),
    )
    graph = graph_of(saved(parts.decode(latent)))
    answer = session.ask(graph)
    assert faults_by_class(answer) == {
        "CheckpointLoaderSimple": ["value_not_in_list"],
        "LoraLoaderModelOnly": ["value_not_in_list"],
        "FreeU_V9": ["missing_node_type"],
        "EmptyLatentImage": ["value_bigger_than_max", "required_input_missing"],
        "KSampler": [
            "value_smaller_than_min",
            "invalid_input_type",
            "value_not_in_list",
            "return_type_mismatch",
        ],
    }
    assert all(
        found["dependent_outputs"] == [max(graph, key=int)]
        for found in answer.refusal["node_errors"].values()
    )
    assert all(name in answer.error for name in (file("absent"), file("gone"), "FreeU_V9"))


@pytest.mark.parametrize(
    ("graph", "kind"),
    [
        ("", "invalid_prompt"),
        ("[1]", "invalid_prompt"),
        ('{"nodes": [], "links": []}', "invalid_prompt"),
        ("[" * 100000, "invalid_prompt"),
        ('{"1": {"inputs": {}}}', "missing_node_type"),
        ("{}", "prompt_no_outputs"),
        (json.dumps(graph_of(SCENE)), "prompt_no_outputs"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_no_graph(session, graph, kind):
    assert session.ask(graph).refusal["error"]["type"] == kind


def inversions(count, first):
    """Node i inverts node i - 1, and the last is saved."""
    graph = {
        str(i): {"class_type": "ImageInvert", "inputs": {"image": [str(i - 1), 0]}} for i in range(1, count)
    }
    return graph | {"0": first, "save": saved([str(count - 1), 0]).node}


@pytest.mark.parametrize(
    ("link", "kind"),
    [
        (["0", 0], "dependency_cycle"),
        (["9999", 0], "dependency_cycle"),
        (["nowhere", 0], "exception_during_validation"),
        (["0"], "bad_linked_input"),
    ],
)
def test_bad_link_at_the_end_of_a_long_chain(session, link, kind):
    assert session.ask(inversions(10000, n.ImageInvert(image=link).node)).faults() == {"0": [kind]}


def test_large_graphs_run_or_are_refused_quickly(session):
    start = time.monotonic()
    chain = {str(i): n.PrimitiveInt(value=[str(i - 1), 0] if i else 42).node for i in range(10000)}
    shown = session.run(chain | {"show": n.PreviewAny(source=["9999", 0]).node})
    assert shown.told("executed") == [["show", {"text": ["42"]}]]
    assert len(session.paths(session.run(inversions(500, SMALL.node)))) == 1
    assert "1024" in session.ask(inversions(10000, SMALL.node)).error
    assert "20000" in session.ask(inversions(20001, SMALL.node)).error
    doubled = SD1.text()
    for _ in range(60):
        doubled = n.ConditioningCombine(conditioning_1=doubled, conditioning_2=doubled)
    assert "ConditioningCombine" in faults_by_class(session.ask(saved(SD1.draw(positive=doubled))))
    assert time.monotonic() - start < 60


def test_only_what_an_output_needs_can_be_at_fault(session):
    def graph(is_on):
        written = n.TextGenerate(clip=n.CLIPLoader(clip_name=file("absent"), type="flux2"), prompt="a fox")
        text = n.ComfySwitchNode(switch=n.PrimitiveBoolean(value=is_on), on_false="a fox", on_true=written)
        return graph_of(n.PreviewAny(source=text), n.Unknown())

    assert session.run(graph(False)).told("executed")[0][1] == {"text": ["a fox"]}
    refused = session.ask(graph(True))
    assert faults_by_class(refused) == {
        "TextGenerate": ["missing_node_type"],
        "CLIPLoader": ["value_not_in_list"],
    }
    assert "language model" in refused.error
    assert "TextGenerate" not in session.ask(None).object_info


@pytest.mark.parametrize("way_out", ["../", "a/../../", "..\\", "{folder}/"])
def test_names_stay_in_their_folders(session, folder, way_out):
    way_out = way_out.format(folder=folder)
    (folder / "outside.png").hardlink_to(folder / "input/small.png")
    (folder / "models/outside.safetensors").hardlink_to(folder / "models/checkpoints" / file("sd1"))
    for name, output in {
        "LoadImage": saved(n.LoadImage(image=f"{way_out}outside.png")),
        "CheckpointLoaderSimple": saved(checkpoint(f"{way_out}outside").draw()),
        "SaveImage": saved(SMALL, f"{way_out}escaped"),
        "Painter": saved(n.Painter(mask=f"{way_out}outside.png", width=64, height=64, bg_color="#000000")),
    }.items():
        assert list(faults_by_class(session.ask(output))) == [name]
    assert not list(folder.rglob("escaped*"))


def bounded(mask):
    return n.ConditioningSetMask(conditioning=SD1.text(), mask=mask, strength=1, set_cond_area="mask bounds")


OTHER_VAE = n.VAELoader(vae_name=file("ae"))
OTHER_CLIP = n.CLIPLoader(clip_name=file("t5"), type="stable_diffusion")
UNSUITED = {
    "other-decoder": ("VAEDecode", n.VAEDecode(samples=SD1.sample(), vae=OTHER_VAE)),
    "other-latent": ("KSampler", SD1.draw(latent_image=n.VAEEncode(pixels=SCENE, vae=OTHER_VAE))),
    "other-encoder": ("KSampler", SD1.draw(positive=n.CLIPTextEncode(text="", clip=OTHER_CLIP))),
    "no-picture": ("LoadImage", n.LoadImage(image="text.png")),
    "bounds-from-a-model": (
        "KSampler",
        SD1.draw(positive=bounded(n.ImageToMask(image=SD1.draw(), channel="red"))),
    ),
}


@pytest.mark.parametrize("action", ["rehearse", "run"])
def test_parts_that_do_not_suit_each_other(session, folder, action):
    write_kit(folder, "flux1")
    (folder / "input/text.png").write_text("no picture")
    blamed = {
        name: list(faults_by_class(session.ask(saved(images), action)))
        for name, (_, images) in UNSUITED.items()
    }
    assert blamed == {name: [culprit] for name, (culprit, _) in UNSUITED.items()}
    assert session.ask(saved(SD1.draw(positive=bounded(BLOB), steps=1)), action).status == 0


def test_memory_is_rehearsed_while_another_job_runs(bin_dir, folder):
    small, large = (saved(SD1.draw(latent_image=latent)) for latent in (TINY, empty(4096, 4096)))
    with Session(bin_dir, folder, max_host_bytes=1 << 29) as opened:
        for action in ("run", "rehearse"):
            assert faults_by_class(opened.ask(large, action)) == {"KSampler": ["out_of_memory"]}
        for seed, (other, status) in enumerate([(small, 0), (large, NO_MEMORY)]):
            answer = opened.run(saved(SD1.draw(seed=seed)), rehearse_meanwhile=json.dumps(graph_of(other)))
            assert answer.told("rehearsed") == [[status]]
