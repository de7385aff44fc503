"""What a session tells while it runs graphs, what it spares, and the files that it saves."""

import json

import numpy as np
import pictures
from graph_cases import SD1, SMALL, TINY, checkpoint, file, graph_of, n, saved
from graph_models import write_pictures
from graph_session import Session
from PIL import Image


def classes(graph, ids):
    return sorted(graph[node]["class_type"] for node in ids)


def executed(graph, answer):
    return classes(graph, {node for (node,) in answer.told("executing")})


def drawing(**given):
    return graph_of(saved(SD1.draw(latent_image=TINY, **given)))


def test_events_name_the_nodes(session):
    first = SD1.sample(latent_image=TINY, steps=2)
    graph = graph_of(saved(SD1.draw(latent_image=first, steps=3, denoise=0.5)))
    answer = session.run(graph, preview=True)
    one, two = (node for node in graph if graph[node]["class_type"] == "KSampler")
    assert answer.events[0] == ["cached", []]
    assert executed(graph, answer) == classes(graph, graph)
    assert answer.told("step") == [[one, 1, 2], [one, 2, 2], [two, 1, 3], [two, 2, 3], [two, 3, 3]]
    assert {node for node, *_ in answer.told("preview")} == {one, two}
    listed = {"images": [{"filename": "case_00001_.png", "subfolder": "", "type": "output"}]}
    assert answer.events[-1] == ["executed", max(graph, key=int), listed]


def test_only_changed_nodes_run_again(session, bin_dir, folder):
    graph = drawing()
    (path,) = session.paths(session.run(graph))
    again = session.run(graph)
    assert (sorted(again.told("cached")[0][0]), executed(graph, again)) == (sorted(graph), [])
    assert session.paths(again) == [path]
    path.unlink()
    assert session.run(graph).told("step") == [] and path.exists()

    assert executed(graph, session.run(drawing(seed=8))) == ["KSampler", "SaveImage", "VAEDecode"]
    changed = drawing(seed=8, positive=SD1.text("a lake"))
    answer = session.run(changed)
    assert executed(changed, answer) == ["CLIPTextEncode", "KSampler", "SaveImage", "VAEDecode"]
    with Session(bin_dir, folder) as new:
        (anew,) = new.paths(new.run(changed))
    assert np.array_equal(pictures.read(anew), pictures.read(session.paths(answer)[0]))


def test_changed_files_are_read_again(session, folder):
    picture, model = folder / "input/small.png", folder / "models/checkpoints" / file("sd1")
    images = SD1.draw(latent_image=SD1.encode(SMALL), denoise=0.5)
    drawn = [session.draw(images)]
    Image.open(picture).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(picture)
    drawn.append(session.draw(images))
    write_pictures(folder / "input")
    assert np.array_equal(session.draw(images), drawn[0])
    model.with_stem("inpainting").replace(model)
    drawn.append(session.draw(images))
    assert len({pixels.tobytes() for pixels in drawn}) == 3


def test_seeds_are_exact(session):
    """A double has 53 bits. Torch's generator takes only the low 32, so 2**63 + 1 draws as 1 does."""
    one, wide, text, other = (
        session.draw(SD1.draw(latent_image=TINY, steps=1, seed=seed))
        for seed in (1, 2**63 + 1, str(2**63 + 1), 2**63 + 2)
    )
    assert np.array_equal(one, wide) and np.array_equal(one, text) and not np.array_equal(one, other)
    assert list(session.ask(drawing(seed=2**64)).faults().values()) == [["value_bigger_than_max"]]


def test_names_of_files(session, folder):
    (folder / "output/trips").mkdir(parents=True)
    (folder / "output/trips/24x16_00041_.png").touch()
    twice = n.RepeatImageBatch(image=SMALL, amount=2)
    advanced = n.SaveImageAdvanced(
        images=SMALL,
        filename_prefix="new",
        format="png",
        format__bit_depth="8-bit",
        format__input_color_space="sRGB",
    )
    outputs = (
        saved(twice, "trips/%width%x%height%"),
        saved(twice, "a%batch_num%"),
        advanced,
        n.PreviewImage(images=SMALL),
    )
    paths = session.paths(session.run(graph_of(*outputs)))
    assert sorted(path.relative_to(folder).as_posix() for path in paths) == [
        "output/a0_00001_.png",
        "output/a1_00002_.png",
        "output/new_00001.png",
        "output/trips/24x16_00042_.png",
        "output/trips/24x16_00043_.png",
        "temp/ComfyUI_temp_00001_.png",
    ]
    original = pictures.read(folder / "input/small.png")
    assert all(np.array_equal(pictures.read(path), original) for path in paths)
    assert np.array_equal(session.draw(n.LoadImage(image="trips/24x16_00042_.png [output]")), original)


def test_pictures_hold_their_graph(session):
    graph, workflow = drawing(seed=2**63 - 1, positive=SD1.text("雪の狐")), {"nodes": [{"pos": [0.1, 2]}]}
    (path,) = session.paths(session.run(graph, extra_pnginfo=json.dumps({"workflow": workflow})))
    texts = Image.open(path).text
    assert {key: json.loads(text) for key, text in texts.items()} == {"prompt": graph, "workflow": workflow}


def test_a_job_that_stops_names_its_node(session, folder):
    graph = drawing()
    assert session.ask(graph, cancel=True).failed[1] == "KSampler"
    (folder / "output").write_text("in the folder's way")
    assert session.ask(graph).failed == [max(graph, key=int), "SaveImage"]
    (folder / "output").unlink()
    assert session.paths(session.run(graph))[0].exists()


def test_models_are_listed_from_subfolders(session, folder):
    models = folder / "models/checkpoints"
    (models / "old").mkdir()
    (models / file("sd1")).rename(models / "old" / file("sd1"))
    (models / "notes.txt").touch()
    known = session.ask(None).object_info
    listed = known["CheckpointLoaderSimple"]["input"]["required"]["ckpt_name"][0]
    assert listed == [file("inpainting"), file("old/sd1")]
    assert known["LoadImage"]["input"]["required"]["image"][0] == ["cutout.png", "scene.png", "small.png"]
    for name in ("old/sd1", "old\\sd1"):
        session.run(saved(checkpoint(name).draw(latent_image=TINY, steps=1)))
