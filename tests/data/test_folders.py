"""Folders as people have them give the clean copy's data set, or a message."""

import json
import os
import shutil
import unicodedata

import pytest
from PIL import Image, ImageFile, PngImagePlugin

from trainer.data.dataset import digest_image
from trainer.data.splits import split_dataset
from trainer.discovery import scan
from trainer.discovery.catalogue import locate, scan_source
from trainer.errors import InputError
from trainer.settings import Settings

from .support import benchmark_images, copy, encoded, noise, placed, read, write

IMAGES = {
    (domain, label, f"{name}.png"): encoded(noise([d, c, n]))
    for d, domain in enumerate(("art", "côte d'azur", "photo"))
    for c, label in enumerate(("cat", "hot_dog", "zèbre", "éléphant"))
    for n, name in enumerate(("a", "f 1", "é"))
}
CLEAN = placed(IMAGES, "{d}/{c}/{f}")
STRAY = encoded(noise(99))
LEFTOVERS = {
    ".DS_Store": b"",
    "art/cat/._a.png": b"\0",
    "art/cat/Thumbs.db": b"",
    "art/cat/a.png:Zone.Identifier": b"",
    "art/desktop.ini": b"",
    "art/.ipynb_checkpoints/a-checkpoint.png": STRAY,
    "art/cat/.ipynb_checkpoints/a-checkpoint.png": STRAY,
    "art/cat/@eaDir/a.png/SYNOPHOTO_THUMB_S.jpg": STRAY,
    "__MACOSX/art/cat/._a.png": b"\0",
}


def respelt(old, new):
    return {path.replace(old, new): content for path, content in CLEAN.items()}


VARIANTS = {
    "wrapped": placed(IMAGES, "download/mine/{d}/{c}/{f}"),
    "wrapped domains": placed(IMAGES, "{d}/{d}/{c}/{f}"),
    "one wrapped domain": respelt("photo/", "photo/images/"),
    "wrapped classes": placed(IMAGES, "{d}/{c}/images/{f}"),
    "split domains": placed(IMAGES, "{d}/{s}/{c}/{f}", splits=("train", "Val")),
    "split at the top": placed(IMAGES, "{s}/{d}/{c}/{f}", splits=("train", "test")),
    "leftovers": CLEAN | LEFTOVERS,
    "wrapped beside notes": placed(IMAGES, "x/{d}/{c}/{f}") | {"docs/a.png": STRAY, "a.md": ""},
    "capital extensions": respelt(".png", ".PNG"),
    "other extensions": respelt("a.png", "a.jfif"),
    "from macOS": {unicodedata.normalize("NFD", path): file for path, file in CLEAN.items()},
    "one domain from macOS": respelt("art/é", unicodedata.normalize("NFD", "art/é")),
    "another spelling": respelt("art/hot_dog", "art/Hot Dog"),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory, cache):
    return read(write(tmp_path_factory.mktemp("clean"), CLEAN), cache)


def scanned(root, cache):
    return scan_source(locate(str(root), cache), cache)


@pytest.mark.parametrize("variant", VARIANTS)
def test_gives_the_clean_copys_data_set(clean, tmp_path, cache, variant):
    dataset = read(write(tmp_path, VARIANTS[variant]), cache)
    assert dataset.fingerprint == clean.fingerprint
    assert dataset.class_names == ["cat", "hot dog", "zèbre", "éléphant"]


def test_links_are_followed(clean, tmp_path, cache):
    root = copy(clean.root, tmp_path / "linked")
    for part in ("art", "photo/cat", "photo/hot_dog/a.png"):
        (root / part).rename(tmp_path / part.replace("/", "-"))
        (root / part).symlink_to(clean.root / part)
    assert read(root, cache).fingerprint == clean.fingerprint
    (root / "sketch").symlink_to("gone")
    with pytest.raises(InputError, match="links lead nowhere: sketch"):
        read(root, cache)
    (root / "photo" / "up").symlink_to(root)
    with pytest.raises(InputError, match="up is a link to a folder that holds it"):
        read(root, cache)


def test_whatever_is_left_out_is_named(tmp_path, cache):
    strays = {"art/loose.png": STRAY, "art/cat/scan.pdf": b"", "unlabelled/1.png": STRAY}
    write(tmp_path, CLEAN | LEFTOVERS | strays)
    (tmp_path / "photo" / "yak").mkdir()
    assert scanned(tmp_path, cache).notes == [
        "Left out, as images outside domain/class: art (1), unlabelled (1).",
        "Left out, as empty folders: photo/yak.",
        "Left out, as files that are not images: art/cat/scan.pdf.",
    ]


def test_a_class_missing_from_one_domain_shifts_no_label(clean, tmp_path, cache):
    shutil.rmtree(copy(clean.root, tmp_path / "less") / "art" / "cat")
    found = scanned(tmp_path / "less", cache)
    assert found.dataset.domains[0].labels.tolist() == clean.domains[0].labels[3:].tolist()
    assert (found.notes, found.problems) == (["art has no images of 'cat'."], [])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (respelt("art/cat", "art/cats"), "class 'cat' is in côte d'azur, photo, and 'cats' in art"),
        (CLEAN | {"art/Cat/a.png": STRAY}, "art has the classes 'cat' and 'Cat'"),
        (CLEAN | {"plots/loss/a.png": STRAY}, "plots shares no class with another domain"),
        (CLEAN | {"art/cat/b.jpg": b"<html>"}, "art/cat/b.jpg: not an image"),
        (CLEAN | {"art/cat/b.jpg": b""}, "art/cat/b.jpg: empty"),
        (CLEAN | {"art/cat/b.HEIC": b"\0\0\0 ftypheic"}, "b.HEIC: not an image"),
        (CLEAN | {"art/cat/b.png": STRAY[:150]}, "art/cat/b.png: image file is truncated"),
        (CLEAN | {os.fsdecode(b"art/cat/\xe9.png"): STRAY}, "not UTF-8"),
        (placed(IMAGES, "{c}/{d}{f}"), "at least two domains.*like cat/"),
        (placed(IMAGES, "art/{c}/{d}{f}"), "at least two domains"),
        ({"a.txt": ""}, "holds no images"),
        (CLEAN | {"classes.csv": "class,name\ncta,kitten"}, "line 2: unknown class 'cta'"),
        (CLEAN | {"classes.csv": "class,name\ncat,Hot dog"}, "'cat', 'hot_dog' share the name"),
    ],
)
def test_a_fault_is_named_before_training(orchestrate, tmp_path, monkeypatch, files, message):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)  # as a user's method may
    root = write(tmp_path / "mine", files)
    with pytest.raises(InputError, match=message):
        read(root, orchestrate.cache)
    orchestrate("data", "check", root, expect=2)


def test_display_names_reach_the_prompts_and_tell_classes_apart(tmp_path, cache):
    names = "\ufeffClass;Display name\nHot Dog;sausage\ncat;a kitten\ncats;several kittens\n"
    write(tmp_path, respelt("art/cat", "art/cats") | {"classes.csv": names})
    assert read(tmp_path, cache).class_names[:3] == ["a kitten", "several kittens", "sausage"]


@pytest.mark.parametrize("name", ["digits", "pacs"])
def test_a_folder_is_not_passed_over_for_a_data_set_of_its_name(tmp_path, name):
    data = write(tmp_path / "data", placed(benchmark_images("pacs", 2, 1), "pacs/{d}/{c}/{f}"))
    write(tmp_path / name, {"notes.txt": ""})
    assert "art" not in locate(name, data, [tmp_path]).domains
    write(tmp_path / name, CLEAN)
    with pytest.raises(InputError, match=f"could be the folder .* Write ./{name} for the first"):
        locate(name, data, [tmp_path])
    assert locate(f"./{name}", data, [tmp_path]).root == tmp_path / name


def test_only_changed_files_are_read_again(clean, tmp_path, cache, monkeypatch):
    root = copy(clean.root, tmp_path / "copy")
    assert read(root, cache).fingerprint == clean.fingerprint
    opened, inspect = [], scan._inspect
    monkeypatch.setattr(scan, "_inspect", lambda *args: opened.append(args[1]) or inspect(*args))
    assert read(root, cache).fingerprint == clean.fingerprint
    file = root / "art/cat/a.png"
    before = file.stat()
    file.write_bytes(STRAY)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size
    assert read(root, cache).fingerprint != clean.fingerprint
    assert opened == ["art/cat/a.png"]


def test_a_second_check_gives_what_a_first_would_after_any_edit(clean, tmp_path, cache):
    def content(dataset):
        return [(d.paths, d.labels.tolist(), d.digests, d.pixel_digests) for d in dataset.domains]

    root = copy(clean.root, tmp_path / "copy")
    added, before = root / "art/cat/added.png", content(read(root, cache))
    edits = [
        lambda: added.write_bytes(STRAY),
        lambda: added.write_bytes(CLEAN["photo/cat/a.png"]),
        added.unlink,
    ]
    for at, edit in enumerate(edits):
        edit()
        after = content(read(root, cache))
        assert before != after == content(read(root, tmp_path / f"empty-{at}"))
        assert content(read(root, cache)) == (before := after)
        paths, _, digests, _ = after[0]
        assert digests == [digest_image((root / path).read_bytes()) for path in paths]


@pytest.fixture
def leaky(tmp_path):
    """Two copies of target images in `art`: one as it is, and one saved again with a comment."""
    comment = PngImagePlugin.PngInfo()
    comment.add_text("Software", "an editor")
    root = write(tmp_path / "leaky", CLEAN | {"art/cat/b.png": CLEAN["photo/cat/a.png"]})
    Image.open(root / "photo/zèbre/a.png").save(root / "art/zèbre/b.png", pnginfo=comment)
    return root


@pytest.mark.parametrize("seed", range(5))
def test_copies_of_target_images_leave_after_the_split(leaky, cache, seed):
    dataset = read(leaky, cache)
    chosen = {"dataset": "", "backbone": "", "method": "", "held_out": ("photo",), "seed": seed}
    kept, safe = (
        split_dataset(dataset, Settings(**chosen, **more))
        for more in ({"exclude_leaks": False}, {})
    )
    assert kept.leaks == safe.leaks == 2
    paths = dataset.domains[0].paths
    for theirs, ours in ((kept.train[0], safe.train[0]), (kept.val[0], safe.val[0])):
        assert list(ours.rows) == [row for row in theirs.rows if not paths[row].endswith("b.png")]


def test_check_and_run_report_identical_images(orchestrate, leaky):
    write(leaky, {f"photo/cat/same{index}.png": STRAY for index in range(20)})
    report = json.loads(orchestrate("data", "check", leaky, "--json").stdout)
    domains, splits, classes = report["identical"].values()
    assert domains == [[f"art/{c}/b.png", f"photo/{c}/a.png"] for c in ("cat", "zèbre")]
    assert ([len(group) for group in splits], classes) == ([20], [])
    assert report["counts"]["photo"] == [23, 3, 3, 3]
    sheet = Image.open(report["sheet"]).convert("RGB")
    assert sheet.crop((180, 24, 188, 32)).tobytes() == noise([0, 0, 0]).tobytes()
    said = orchestrate("prefetch", orchestrate.grid(grid={"dataset": str(leaky)})).stderr
    assert "copies of one in photo: 2, left out of training and validation" in said
