"""Keep the folders of a user's machine out of what is shared."""

from typing import Any

FREE_TEXT = ("prompt",)


def short_name(value: Any) -> Any:
    """The last part of a path from the root or a home folder. Any other value stays as it is."""
    if isinstance(value, str) and value.startswith(("/", "~", "../")):
        return value.rstrip("/").rpartition("/")[2] or value
    return value


def without_paths(value: Any) -> Any:
    """`short_name`, all through a JSON value."""
    if isinstance(value, dict):
        return {k: v if k in FREE_TEXT else without_paths(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [without_paths(each) for each in value]
    return short_name(value)
