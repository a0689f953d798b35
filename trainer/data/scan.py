"""List and hash the images of a `domain/class/image` folder."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import InputError
from .dataset import Dataset, Domain, digest_image

# torchvision's ImageFolder takes these, so DomainBed's splits are over these.
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp"}


def subfolders(folder: Path) -> list[str]:
    return sorted(path.name for path in _visible(folder) if path.is_dir())


def scan_folder(root: Path, domain_names: Sequence[str]) -> Dataset:
    classes = sorted({name for domain in domain_names for name in subfolders(root / domain)})
    domains = []
    for domain in domain_names:
        images = [
            (path, classes.index(name))
            for name in subfolders(root / domain)
            for path in sorted(_visible(root / domain / name))
            if path.suffix.lower() in IMAGE_SUFFIXES
        ]
        if not images:
            raise InputError(f"{root / domain} holds no images, laid out as class/image.")
        domains.append(
            Domain(
                domain,
                [path.relative_to(root).as_posix() for path, _ in images],
                np.array([label for _, label in images]),
                [digest_image(path.read_bytes()) for path, _ in images],
            )
        )
    return Dataset(root, domains, classes, [name.replace("_", " ") for name in classes])


def _visible(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if not path.name.startswith(".")]
