"""Output names, paths that cannot be written, and prompt files."""

import json
import os
import resource

import pytest
from cli_support import files_in, read_picture


@pytest.mark.parametrize(
    ("flags", "files"),
    [
        (["-o", "fox.v1.5"], ["fox.v1.5.png"]),
        (["-o", "fox.v1.5", "-b", 2], ["fox.v1.5_0.png", "fox.v1.5_1.png"]),
        (["-o", "a.png/b", "--output-begin-idx", 3], ["a.png", "a.png/b.png"]),
        (["-o", "%d//x%%%03d", "-b", 2, "--output-begin-idx", 9], ["10", "10/x%010.png", "9", "9/x%009.png"]),
        (["-o", "%s%n%%d my%20dog 猫.png"], ["%s%n%%d my%20dog 猫.png"]),
        (["-o", "%s%n%d.png", "--output-begin-idx", -1], ["%s%n0.png"]),
        (["-b", 2, "--output-begin-idx", 2**31 - 1], ["output_2147483647.png", "output_2147483648.png"]),
        (["-o", "n" * 251], ["n" * 251 + ".png"]),
    ],
)
def test_names(cli, flags, files):
    cli(*flags)
    assert files_in(cli.folder) == files


@pytest.mark.parametrize(("name", "kind"), [("a.JPG", "JPEG"), ("a.jpe", "JPEG"), ("a.webp", "WEBP")])
def test_the_extension_chooses_the_format_and_an_old_file_is_replaced(cli, name, kind):
    (cli.folder / name).write_text("old")
    cli("-o", name)
    assert files_in(cli.folder) == [name]
    assert read_picture(cli.folder / name).format == kind


def test_a_name_cannot_forge_a_log_line(cli):
    name = "a\n9 images saved\x1b[2J\x9b.png"
    assert r"to 'a\x0a9 images saved\x1b[2J\x9b.png' (success)" in cli("-o", name).stdout
    assert files_in(cli.folder) == [name]


@pytest.mark.parametrize("flag", ["-o", "--report"])
@pytest.mark.parametrize(
    "path",
    ["file/x.png", "folder.png", "new/", "broken/x.png", "new/" + "n" * 300, "n/" * 3000 + "x"],
    ids=lambda path: path[:12],
)
def test_an_unwritable_path_is_refused_at_once(cli, flag, path):
    (cli.folder / "file").touch()
    (cli.folder / "folder.png").mkdir()
    (cli.folder / "broken").symlink_to("nowhere")
    assert f"cannot write '{path[:100]}" in cli.refusal(flag, path)


@pytest.mark.skipif(os.geteuid() == 0, reason="permissions do not bind root")
def test_a_read_only_folder_is_refused_at_once(cli):
    (cli.folder / "locked").mkdir(mode=0o555)
    assert "Permission denied" in cli.refusal("-o", "locked/new/x.png")


def test_every_name_of_a_batch_is_checked(cli):
    (cli.folder / "output_1.png").mkdir()
    assert "output_1.png" in cli.refusal("-b", 3)


def test_a_failed_run_makes_no_folders(cli):
    assert "missing" in cli.refusal("-o", "a/b/c.png", "--report", "d/r.json", "--vae", "missing")


def test_the_report_replaces_neither_the_picture_nor_the_model(cli):
    assert "both -o and --report" in cli.refusal("--report", "output.png")
    (cli.folder / "vae.safetensors").write_text("weights")
    assert "model's files" in cli.refusal("--vae", "vae.safetensors", "--report", "./vae.safetensors")


def test_the_report_describes_the_last_picture(cli):
    cli("--report", "new/r.json", "-b", 2)
    report = json.loads((cli.folder / "new" / "r.json").read_text())
    assert (report["seed"], report["backend"], len(report["step_seconds"])) == ("43", "cpu", 2)


def test_a_write_that_fails_leaves_the_old_picture(cli):
    (cli.folder / "output.png").write_text("old")
    done = cli(status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)))
    assert "(failure)" in done.stdout and "output.png" in done.stderr
    assert files_in(cli.folder) == ["output.png"]
    assert (cli.folder / "output.png").read_text() == "old"


def test_prompt_files_as_editors_save_them(cli):
    text = "café, 猫 🦊\n\nin snow\n"
    expected = cli.picture("-p", text, "-n", text)
    windows = "\ufeff" + text.replace("\n", "\r\n")
    saved = [text.encode(), text.replace("\n", "\r").encode()]
    for data in saved + [windows.encode(encoding) for encoding in ("utf-8", "utf-16-le", "utf-16-be")]:
        (cli.folder / "p.txt").write_bytes(data)
        assert cli.picture("--prompt-file", "p.txt", "--negative-prompt-file", "p.txt") == expected, data


def test_an_empty_file_is_an_empty_prompt(cli, plain_picture):
    (cli.folder / "p.txt").touch()
    assert cli.picture("-n", "x", "--negative-prompt-file", "p.txt") == plain_picture
    assert "[WARN ] the prompt is empty" in cli("--prompt-file", "p.txt").stdout


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"a fox\r\ncaf\xe9", "line 2 of 'p.txt' is not UTF-8"),
        (b"\xff\xfea\0b", "is not UTF-16"),
        (b"a\0fox", "zero byte"),
        ("a fox".encode("utf-16-le"), "zero byte"),
        ("a fox".encode("utf-32"), "zero byte"),
        (b"a" * (2**20 + 1), "too large"),
        (b"a" * 2**23, "too large"),
    ],
    ids=range(7),
)
def test_a_file_that_is_no_prompt_is_refused(cli, data, words):
    (cli.folder / "p.txt").write_bytes(data)
    assert words in cli.refusal("--prompt-file", "p.txt")


def test_a_prompt_that_cannot_be_read_is_refused(cli):
    assert "cannot open 'missing.txt'" in cli.refusal("--prompt-file", "missing.txt")
    assert "cannot read '.'" in cli.refusal("--prompt-file", ".")
    assert "-n: the text is not UTF-8" in cli.refusal("-n", b"caf\xe9")


@pytest.mark.parametrize(
    ("text", "words"),
    [("red fox, " * 5000, "4096"), ("(a:" + "1" * 45000 + ")", "weight"), ("<lora:a:" * 100000, "4096")],
    ids=["words", "digits", "tags"],
)
def test_a_huge_prompt_is_refused_before_any_work(cli, text, words):
    (cli.folder / "p.txt").write_text(text)
    assert words in cli.refusal("--prompt-file", "p.txt")
