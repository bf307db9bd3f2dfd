"""The tree of directories that hold images -> each directory's split and class."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from triplegan.data import naming
from triplegan.utils.errors import UserError
from triplegan.utils.formatting import format_truncated_list

ALWAYS_UNLABELED = {"unlabeled", "unlabelled"}  # at any depth; synonyms count only in place of a class
CLASS_REMEDY = "If they are classes, move all class directories into a new directory named train."


class Assignment(NamedTuple):
    split: str
    label: str | None


@dataclass(eq=False)
class Directory:
    name: str
    path: str  # relative to the root, which has ""
    has_images: bool = False
    children: dict[str, Directory] = field(default_factory=dict)

    @cached_property
    def candidates(self) -> list[Directory]:
        """The subdirectories that may be splits or classes."""
        return [child for name, child in self.children.items() if not naming.match_unlabeled_name(name)]

    @cached_property
    def class_names(self) -> set[str]:
        return {child.name.casefold() for child in self.unwrap().candidates}

    @cached_property
    def has_splits(self) -> bool:
        splits = _find_splits(self)
        may_be_classes = len(splits) < len(self.candidates) and not any(split.children for split in splits)
        return {"train"} < set(splits.values()) and not may_be_classes

    def unwrap(self) -> Directory:
        """Descend through wrappers: `seg_train/seg_train`, `train/images`, `archive/{train,test}`."""
        if len(self.candidates) != 1:
            return self
        (child,) = self.candidates
        inner = child.unwrap()
        is_generic = naming.WRAPPER_NAME.fullmatch(child.name) and not child.has_images
        is_doubled = child.name.casefold() == self.name.casefold() and (self.path or not child.has_images)
        return inner if is_generic or is_doubled or inner.has_splits else self

    def walk(self) -> Iterator[Directory]:
        yield self
        for child in self.children.values():
            yield from child.walk()


def assign_directories(root: Path, paths: Iterable[str], has_table: bool) -> dict[str, Assignment]:
    """The split and class of each directory in `paths`, which are relative to `root` and hold images."""
    tree = _build_tree(root.resolve().name, paths)
    assignments = dict.fromkeys((directory.path for directory in tree.walk()), Assignment("train", None))
    top = tree.unwrap()
    splits = _find_splits(top)
    if splits and len(splits) == len(top.candidates):
        _check_splits(root / top.path, splits)
        class_parents = {split: role for split, role in splits.items() if role != "unlabeled"}
    else:
        _check_no_splits(root / top.path, top, splits, has_table)
        if not has_table:
            _check_no_repeated_classes(root / top.path, top)
        class_parents = {top: "train"}
    for parent, role in class_parents.items():
        if not has_table:
            _check_unlabeled_names(root, parent.unwrap())
        assignments.update(_assign_classes(parent, role))
    for split, role in _find_splits_inside_classes(top).items():
        assignments[split.path] = assignments[split.path]._replace(split=role)
    return assignments


def _build_tree(root_name: str, paths: Iterable[str]) -> Directory:
    tree = Directory(root_name, "")
    for path in paths:
        directory = tree
        for name in filter(None, path.split("/")):
            child_path = f"{directory.path}/{name}".removeprefix("/")
            directory = directory.children.setdefault(name, Directory(name, child_path))
        directory.has_images = True
    return tree


def _assign_classes(parent: Directory, split: str) -> Iterator[tuple[str, Assignment]]:
    yield from ((directory.path, Assignment(split, None)) for directory in parent.walk())
    children = parent.unwrap().candidates
    are_folds = all(naming.FOLD_NAME.fullmatch(child.name) for child in children)
    for child in children:
        if are_folds:
            yield from _assign_classes(child, split)
            continue
        assignment = Assignment(split, naming.unescape_class_name(child.name))
        for directory in child.walk():
            if ALWAYS_UNLABELED.isdisjoint(directory.path.lower().split("/")):
                yield directory.path, assignment


def _find_splits(parent: Directory) -> dict[Directory, str]:
    """Split directory -> role. A name like `seg_test` or `test_tube` needs further evidence."""
    named = {child: role for child in parent.candidates if (role := naming.get_role(child.name))}

    def is_split(child: Directory) -> bool:
        if naming.is_split_name(child.name):
            return True
        if len(parent.candidates) == 1:
            return len(child.class_names) > 1
        subject = naming.get_subject(child.name)
        return any(
            naming.get_subject(other.name) == subject or other.class_names & child.class_names
            for other, role in named.items()
            if role != named[child]
        )

    return {child: role for child, role in named.items() if is_split(child)}


def _find_splits_inside_classes(parent: Directory) -> dict[Directory, str]:
    """Split directory -> role, if the layout is `cat/train`, `cat/test`, `dog/train`, ..."""
    children = parent.candidates
    splits = {split: role for child in children for split, role in _find_splits(child).items()}
    is_layout = any(child.has_splits for child in children) and all(
        splits.get(split) in ("train", "val", "test") and not split.children
        for child in children
        for split in child.candidates
    )
    return splits if is_layout else {}


def _format_names(directories: Iterable[Directory]) -> str:
    return format_truncated_list(sorted(directory.name for directory in directories))


def _check_splits(path: Path, splits: dict[Directory, str]) -> None:
    if nested := [split for split in splits if split.unwrap().has_splits]:
        raise UserError(
            f"{path} contains {_format_names(nested)}, with further split directories inside. "
            f"Pass one of them as DATA, such as {path / nested[0].name}."
        )
    training = [split for split, role in splits.items() if role == "train"]
    training = [split for split in training if not naming.FOLD_NAME.fullmatch(split.name)]
    if len(training) > 1:
        raise UserError(
            f"{path} contains several training splits: {_format_names(training)}. Merge them into one "
            "directory named train, with one subdirectory per class, or pass one of them as DATA."
        )


def _check_no_splits(path: Path, parent: Directory, splits: dict[Directory, str], has_table: bool) -> None:
    """Beside other directories, `train` may be the vehicle and `valid` the opposite of `invalid`."""
    others = [child for child in parent.candidates if child not in splits]

    def is_class(split: Directory) -> bool:
        if splits[split] == "train":
            return has_table or not split.candidates
        has_opposite = len(others) == 1 or any("valid" in other.name.lower() for other in others)
        return split.name.lower() == "valid" and len(splits) == 1 and has_opposite and not split.candidates

    if not all(map(is_class, splits)):
        raise UserError(
            f"{path} contains {_format_names(splits)} beside {_format_names(others)}, so these directories "
            "could be splits or classes. Keep only train, val, test and unlabeled at the top level, or pass "
            f"a directory as --test (labeled images) or --unlabeled, or move it out of DATA. {CLASS_REMEDY}"
        )


def _check_no_repeated_classes(path: Path, parent: Directory) -> None:
    """Refuse directories that have the structure of splits but no name that gives their role."""
    children = parent.candidates
    class_names = {
        child: {name for name in child.class_names if not naming.ACQUISITION_NAME.fullmatch(name)}
        for child in children
    }
    counts = Counter(name for names in class_names.values() for name in names)
    repeated = {name for name, count in counts.items() if count > max(1, len(children) / 2)}
    if len(repeated) < 2 or _find_splits_inside_classes(parent):
        repeated = set()
    sibling_names = {child.name.casefold() for child in children if child.unwrap().has_images}
    for names in class_names.values():
        if len(names & sibling_names) > 1:  # `cat`, `dog`, `extra/cat`, `extra/dog`
            repeated |= names & sibling_names
    if repeated:
        parents = _format_names(child for child in children if class_names[child] & repeated)
        raise UserError(
            f"In {path}, the directories {format_truncated_list(sorted(repeated))} repeat inside {parents}, "
            "which could be splits or classes. If they are splits, rename them to train, val and test, or "
            f"choose among them with DATA, --test and --unlabeled. {CLASS_REMEDY}"
        )


def _check_unlabeled_names(root: Path, parent: Directory) -> None:
    """`no_label` beside `torn_label`, or `unlabeled_bottle` beside `labeled_bottle`, may be a class."""
    for name in parent.children:
        match = naming.match_unlabeled_name(name)
        stem = match and (match["stem"] or match["suffix"] or match["prefix"])
        if not stem or name.lower() in ALWAYS_UNLABELED:
            continue
        related_name = re.compile(rf"(^|[\W_]){stem}[a-z]*([\W_]labell?ed)?$", re.IGNORECASE)
        if related := [child for child in parent.candidates if related_name.search(child.name)]:
            raise UserError(
                f"{root / parent.path} contains {name} beside {_format_names(related)}, so it could be a "
                "class or hold unlabeled images. Rename it to unlabeled, or to another name if it is a class."
            )
