"""Recognition of train, validation and test directories in a user's directory tree."""

import re
from collections import defaultdict
from pathlib import Path

from pixelshot.pipeline.datasets.storage import SPLITS
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.imaging.image_files import find_images, require_subdirectories

GENERIC_WORDS = "data|set|split|images?|imgs?"  # `Test Images` and `testset` are the same as `test`.
# Omniglot's training directory is named `images_background`.
SPLIT_WORD = re.compile(
    r"(?<![a-z])(?:(?P<train>train(?:ing)?|(?<=^images_)background)"
    r"|(?P<val>val(?:id(?:ation)?)?)|(?P<test>test(?:ing)?|eval(?:uation)?))"
    rf"(?:{GENERIC_WORDS})*(?![a-z])"
)


def group_by_split(root: Path, files: list[Path], allow_flat_test: bool) -> dict[str, dict[str, list[Path]]]:
    """Group the images under `root` by split and class. The result is empty if no directory is a split.

    A class's name is its path relative to `root` without the split directory, so that `train/cat` and
    `cat/train` are both `cat`. With `allow_flat_test`, test images need not be in class directories.
    """
    tree = _DirectoryTree(root, {file.parent for file in files})
    split_by_directory = tree.find_splits(root)
    if not split_by_directory:
        return {}

    groups: dict[str, dict[str, list[Path]]] = {split: {} for split in split_by_directory.values()}
    for file in files:
        directory = next((parent for parent in file.parents if parent in split_by_directory), None)
        if directory is None:
            example = min(split_by_directory, key=lambda path: not file.is_relative_to(path.parent))
            raise PipelineError(
                f"{example} is named like a split, but {file} is in no split directory. Move that image into "
                f"a split directory or out of {root}; or, if {example.name} is a class, rename it"
            )
        class_directory = directory.parent / file.parent.relative_to(tree.skip_repeated_name(directory))
        class_name = class_directory.relative_to(root).as_posix()
        groups[split_by_directory[directory]].setdefault(class_name, []).append(file)
    if "train" not in groups:
        raise PipelineError(f"{root} has {' and '.join(groups)} images, but no train directory with images")

    parents = {directory.parent for directory in split_by_directory}
    # In `<class>/<split>/`, the split directories contain the images directly.
    class_parents = parents - {path.parent for path in split_by_directory if tree.children[path]}
    if len(parents) == 1 or root in parents:
        class_parents = set()
    for group in sorted({parent.parent for parent in class_parents}):
        require_subdirectories(group, files)
    for directory, split in split_by_directory.items():
        tree.reject_nested_splits(directory, split)
        if directory.parent not in class_parents and not (allow_flat_test and split == "test"):
            require_subdirectories(directory, find_images(directory), nested=True)
    return groups


def _parse_name(directory: Path) -> tuple[str, str] | None:
    """Return the split in the name of `directory`, and the remaining affix: `seg_test` -> ("test", "seg")."""
    name = re.sub(r"(?<=[a-z]{2})(?=[A-Z](?![A-Z]))", "_", directory.name).lower()
    if match := SPLIT_WORD.search(name):
        return str(match.lastgroup), re.sub(rf"[\W_]|{GENERIC_WORDS}", "", name.replace(match[0], "", 1))
    return None


class _DirectoryTree:
    """The directories under `root` that contain images at any depth."""

    def __init__(self, root: Path, image_directories: set[Path]) -> None:
        self.image_directories = image_directories
        self.children: dict[Path, set[Path]] = defaultdict(set)
        for directory in image_directories:
            while directory != root:
                self.children[directory.parent].add(directory)
                directory = directory.parent

    def find_splits(self, parent: Path) -> dict[Path, str]:
        """Map each outermost split directory under `parent` to its split."""
        splits = self._match_children(parent)
        if splits:
            self._validate_siblings(parent, splits)
        for child in sorted(self.children[parent] - splits.keys()):
            splits |= self.find_splits(child)
        return splits

    def skip_repeated_name(self, directory: Path) -> Path:
        """Descend into a sole child of the same name, which extracting `train.zip` into `train/` creates."""
        inner_directory = directory / directory.name
        is_wrapper = directory not in self.image_directories and self.children[directory] == {inner_directory}
        return inner_directory if is_wrapper and self.children[inner_directory] else directory

    def reject_nested_splits(self, parent: Path, split: str) -> None:
        """Raise if `parent`, in `split`, contains another split. A leaf with class siblings is a class."""
        nested = self._match_children(parent)
        has_classes = len(nested) < len(self.children[parent])
        for child in sorted(self.children[parent]):
            if nested.get(child, split) != split and (self.children[child] or not has_classes):
                raise PipelineError(
                    f"{child} is named like a {nested[child]} split, but is inside the {split} split; "
                    "move it next to the other splits or, if it is a class, rename it"
                )
            self.reject_nested_splits(child, split)

    def _match_children(self, parent: Path) -> dict[Path, str]:
        """Map the children of `parent` that are named like splits to their splits.

        A name with an affix counts only if a sibling names a different split: `test_tube` alone is a class.
        """
        splits: dict[Path, str] = {}
        candidates: dict[str | None, dict[Path, str]] = defaultdict(dict)
        for child in sorted(self.children[parent]):
            if parsed := _parse_name(child):
                split, affix = parsed
                # Leaves must share their affix, since `bullet_train` and `test_tube` may be sibling classes.
                (candidates[None if self.children[child] else affix] if affix else splits)[child] = split
        for group in candidates.values():
            if len(set(group.values())) > 1:
                splits |= group
        # CIFAR-100 and COCO have a class named `train`, and treating it as a class leaks no data.
        is_class = set(splits.values()) == {"train"} and not any(self.children[child] for child in splits)
        return {} if is_class and len(splits) < len(self.children[parent]) else splits

    def _validate_siblings(self, parent: Path, splits: dict[Path, str]) -> None:
        first_by_split: dict[str, Path] = {}
        for directory, split in splits.items():
            if (first_directory := first_by_split.setdefault(split, directory)) != directory:
                raise PipelineError(
                    f"{first_directory} and {directory} are both named like the {split} split; "
                    "merge them or remove one"
                )
        for path in sorted(set(parent.iterdir()) - self.children[parent]):
            has_bare_name = _parse_name(path) in [(split, "") for split in SPLITS]
            if has_bare_name and path.is_dir() and not path.name.startswith("."):
                raise PipelineError(f"{path} is named like a split, but contains no images")
