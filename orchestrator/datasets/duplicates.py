"""List a data set's duplicate images, for `data check` and for the notes before a run."""

from collections import Counter, defaultdict

from trainer.data.dataset import Dataset, Domain
from trainer.data.splits import seed_hash, split_rows


def identical_images(dataset: Dataset, seed: int, fraction: float) -> dict[str, list[list[str]]]:
    """Groups of identical images' paths, keyed by what they cross: domains, splits or classes."""
    counts = Counter(digest for domain in dataset.domains for digest in domain.pixel_digests)
    repeated = {digest for digest, count in counts.items() if count > 1}
    groups = defaultdict(list)
    validation_rows = {}
    for index, domain in enumerate(dataset.domains):
        _, aside = split_rows(len(domain.paths), fraction, seed_hash(seed, index))
        validation_rows[domain] = set(aside.tolist())
        for row, digest in enumerate(domain.pixel_digests):
            if digest in repeated:
                groups[digest].append((domain, row))

    def spans_splits(group: list[tuple[Domain, int]]) -> bool:
        sides = {(domain, row in validation_rows[domain]) for domain, row in group}
        return any((domain, not side) in sides for domain, side in sides)

    kinds = {
        "across domains": lambda group: len({domain for domain, _ in group}) > 1,
        f"across the train and validation splits of seed {seed}": spans_splits,
        "with different classes": lambda group: len({d.labels[row] for d, row in group}) > 1,
    }
    return {
        kind: [[d.paths[row] for d, row in group] for group in filter(applies, groups.values())]
        for kind, applies in kinds.items()
    }


def near_copy_paths(dataset: Dataset) -> list[list[str]]:
    """For each image with a resized or recompressed copy, the paths of both."""
    wanted = {digest for pair in dataset.near_copies for digest in pair}
    paths = defaultdict(list)
    for domain in dataset.domains:
        for path, digest in zip(domain.paths, domain.pixel_digests, strict=True):
            if digest in wanted:
                paths[digest].append(path)
    return sorted(paths[first] + paths[second] for first, second in dataset.near_copies)
