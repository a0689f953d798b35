"""Names of domains and classes as people spell them."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

MOST_NAMED = 10


def composed(name: str) -> str:
    """macOS stores `é` as two code points, and Linux as one."""
    return unicodedata.normalize("NFC", name)


def fold(name: str) -> str:
    """Equal for `Real World`, `real_world` and `RealWorld`."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold()).rstrip(".")


def spellings(names: Iterable[str]) -> list[list[str]]:
    """Groups of different names that fold alike, each with its commonest first."""
    groups = defaultdict(list)
    for name, _ in Counter(iter(names)).most_common():
        groups[fold(name)].append(name)
    return [group for group in groups.values() if len(group) > 1]


def some(items: Iterable[str], between: str = ", ") -> str:
    """The first few of `items`, and how many more there are."""
    items = list(items)
    more = [f"and {len(items) - MOST_NAMED:,} more"] if len(items) > MOST_NAMED else []
    return between.join(items[:MOST_NAMED] + more)
