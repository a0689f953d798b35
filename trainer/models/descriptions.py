"""Read a YAML file that gives each class a description, or a list of them."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import yaml

from ..data.benchmarks import BENCHMARKS
from ..data.names import fold, some
from ..errors import InputError, blaming
from ..files import read_typed_file

SHIPPED = {name: Path(__file__).with_name(f"{name}.yaml") for name in ("lexical", "shape")}
MOST_PER_CLASS = 100
EXAMPLE = "`dog: a dog, a furry pet`"


def describe_classes(source: str, class_names: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    """Each class's texts. `source` is a shipped style or a path. It may hold other classes."""
    if source not in SHIPPED and not Path(source).is_file():
        raise InputError(
            f"{source!r} is not {' or '.join(SHIPPED)}, nor a file here or beside the grid."
        )
    with blaming(source):
        described = _parse(read_typed_file(SHIPPED.get(source, Path(source))))
        found = [_look_up(described, name) for name in class_names]
        if missing := [name for name, texts in zip(class_names, found, strict=True) if not texts]:
            raise InputError(
                f"{len(missing)} of the data set's {len(class_names)} classes have no "
                f"description: {some(map(repr, missing))}."
            )
    return tuple(found)


def _look_up(described: dict[str, tuple[str, ...]], class_name: str) -> tuple[str, ...]:
    """By the name as prompts spell it, or by its folder's where a benchmark's two differ."""
    folders = [
        folder
        for benchmark in BENCHMARKS.values()
        for folder, name in benchmark.prompt_names.items()
        if name == class_name
    ]
    keys = map(fold, (class_name, *folders))
    return next((described[key] for key in keys if key in described), ())


@lru_cache(maxsize=8)
def _parse(content: bytes) -> dict[str, tuple[str, ...]]:
    """From nodes, so that every value stays text and a repeated class shows."""
    try:
        root = yaml.compose(content, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(f"{line}{error.problem}. Put quotes around a text with `: `.") from error
    except yaml.YAMLError as error:
        raise InputError("this is not UTF-8 text. Save it as UTF-8.") from error
    except RecursionError as error:
        raise InputError(f"this is nested too deeply. Expected lines like {EXAMPLE}.") from error
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"expected lines like {EXAMPLE}.")

    described: dict[str, tuple[str, ...]] = {}
    for key, value in root.value:
        with blaming(f"line {key.start_mark.line + 1}"):
            nodes = value.value if isinstance(value, yaml.SequenceNode) else [value]
            if len(nodes) > MOST_PER_CLASS:
                raise InputError(f"over the limit of {MOST_PER_CLASS} descriptions a class.")
            if not nodes or not all(map(_is_text, (key, *nodes))):
                raise InputError(f"expected a class and a text or a list of texts, like {EXAMPLE}.")
            if fold(key.value) in described:
                raise InputError(f"{key.value!r} is described twice.")
            described[fold(key.value)] = tuple(" ".join(node.value.split()) for node in nodes)
    return described


def _is_text(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and bool(node.value.strip())
