"""Error messages and file name escaping in the image commands."""

import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("image_workspace")


def read_workspace_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["=1+1.png", "@a.png", "-1.png", 'é, "b".PNG', "a\rb\n=c.png"])
def test_csv_path_round_trips_and_is_not_a_formula(name, run_cli):
    shutil.copy("queries/0.png", name)
    _, (_, row), _ = run_cli("score --support sets/a --", name)
    assert Path(row[0]) == Path(name)
    assert row[0][0] not in "=+-@"


def test_error_message_escapes_control_characters(run_cli):
    Path("a\n\x1b[2J.png").touch()
    message, _, _ = run_cli("score --support sets/a", "a\n\x1b[2J.png")
    assert message.startswith(r"error: a\n\x1b[2J.png is damaged")


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("score absent.png --support sets/a", "no such file or directory: absent.png"),
        ("score queries --support empty", "empty contains no PNG"),
        ("score queries", "takes 2 support images, not 0; pass them with --support"),
        ("score queries --support sets", "takes 2 support images, not 4; found 4 in sets"),
        ("score queries --support too_many", "limit is 64 support images; found 65 in too_many"),
        ("score queries too_many/0.png --support sets/a --seen seen", "0.png is damaged"),
        ("score queries --support sets/a --model absent", "no weights file absent"),
        ("score queries --support sets/a --model queries/0.png", "0.png is damaged"),
        ("score queries --support sets/a --label 1", "--label is 1, but the model is not class-conditional"),
        (
            "score queries --support sets/a --model models/labelled.safetensors",
            "requires --label from 0 to 2",
        ),
        ("sample --support sets/a --model models/labelled.safetensors --label 3", "from 0 to 2"),
        ("score queries --support sets/a --model models/vma.safetensors --maps m", "cannot write --maps"),
        ("complete queries/0.png --support sets/a --model models/vma.safetensors", "cannot complete"),
        ("complete queries/0.png --support sets/a --model models/multiscale.safetensors", "cannot complete"),
        ("complete queries/0.png --support sets/a --rows 26", "rows must be from 1 to 25"),
        ("complete queries --support sets/a", "is a directory"),
        ("sample --support sets/a --count 2000", "count must be from 1 to 1024"),
        ("sample --support sets/a --temperature -1", "temperature must be"),
        ("sample --support sets/a --out sheet.jpg", "must end in .png"),
        ("sample --support sets/a --out sheet.pdf", "must end in .png"),
        ("score queries --support sets/a --maps map.png", "map.png has a file suffix"),
        ("classify queries --support incomplete", "incomplete/c contains no PNG"),
        ("classify queries --support sets/a", "must have a subdirectory for each class"),
        ("classify queries --support sets/a --support sets/a", "at least two classes"),
        ("sample --support sets/a --out queries/0.png", "exists; choose another path or pass --overwrite"),
        ("sample --support sets/a --out sets/b/../a/0.png --overwrite", "is one of the inputs"),
        ("sample --support sets/a --out sets/a/new", "is inside input directory sets"),
        ("sample --support sets/a --out directory.png --overwrite", "is not a regular file"),
        ("sample --support sets/a --out queries/0.png/new", "cannot be written"),
        ("score queries/0.png --support sets/a --maps queries --overwrite", "is one of the inputs"),
        ("score queries --support sets/a --maps out/images --seen out", "two outputs have the path"),
    ],
)
def test_invalid_command_prints_one_line_and_changes_no_file(command, expected_message, run_cli):
    shutil.copytree("sets", "incomplete")
    for directory in ("empty", "too_many", "directory.png", "incomplete/c"):
        Path(directory).mkdir()
    for i in range(65):
        Path(f"too_many/{i}.png").touch()
    original_files = read_workspace_files()
    message, rows, _ = run_cli(command)
    assert expected_message in message
    assert ("\n" in message, rows, read_workspace_files()) == (False, [], original_files)
