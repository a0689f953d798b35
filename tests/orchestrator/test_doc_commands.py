"""The docs' commands, run as they are written, on tiny stand-ins for the files that they name."""

import shlex
import shutil

import pytest
import yaml

from benchmarks.synthetic import write_images
from trainer.discovery.benchmarks import BENCHMARKS

from ..support import ROOT, TINY
from .test_docs import PAGES, blocks

# In an order in which each page finds the results that it speaks of.
WALK = "README grids paper reports models sharing analysis search data slurm dashboard"
WALK += " metrics debugging disk"
# What these need is set up where they are tested.
TESTED_IN = {
    "orchestrate doctor": "execution/test_doctor.py",
    "orchestrate dashboard": "tracking/test_dashboard.py",
    "--class": "analysis/test_export.py",
    "orchestrate check-method": "methods/test_check_method.py",
    "grids/domainbed.yaml": "reporting/test_domainbed_protocol.py",
    "import-domainbed": "reporting/test_domainbed.py",
    "--error-bar domainbed": "reporting/test_domainbed.py",
    "--cluster cluster/mine.yaml": "execution/test_slurm.py",
    "pacs-small": "reporting/test_study.py",
    "results/evidence": "reporting/test_evidence.py",
    "vrex.yaml": "methods/test_own_method.py",
}


def commands_of(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    ours = (line for line in lines if line.startswith("orchestrate "))
    return [line for line in ours if not any(words in line for words in TESTED_IN)]


def test_the_walk_covers_every_page_with_commands():
    assert {page.stem for page in PAGES if commands_of(page)} == set(WALK.split())
    assert all((ROOT / "tests" / each).exists() for each in TESTED_IN.values())


def write_stand_ins(folder):
    def images(root, benchmark):
        return write_images(root, benchmark.domains, benchmark.classes, per_class=5)

    pacs = images(folder / "data/PACS", BENCHMARKS["pacs"])
    shutil.make_archive(folder / "VLCS", "gztar", images(folder / "vlcs", BENCHMARKS["vlcs"]))
    photos = shutil.copytree(pacs / "photo/dog", folder / "photos")
    shutil.copyfile(photos / "0000.png", folder / "one.jpg")
    rows = (f"{path},{path.parts[-3]},{path.parts[-2]}\n" for path in pacs.glob("*/*/*"))
    (folder / "scans").mkdir()
    (folder / "scans/images.csv").write_text("path,domain,class\n" + "".join(rows))

    def grid(name, methods, searched=None, **settings):
        axes = {"dataset": "pacs", "method": methods, "held_out": "sketch", "seed": [0, 1]}
        tiny = {key: value for key, value in TINY.items() if key != "method"}
        search = [{"over": searched}] if searched else []
        content = {"grid": axes, "settings": tiny | settings, "search": search}
        (folder / name).write_text(yaml.safe_dump(content))

    (folder / "grids").mkdir()
    for name in ("table1", "quickstart", "figure6ab"):
        methods = ["erm", "miro", "text_ib"] if name == "table1" else "text_ib"
        grid(f"grids/{name}.yaml", methods, anchors="random", store_embeddings=True)
    grid("search.yaml", "erm", {"lr": [1e-3, 1e-2]})


@pytest.mark.slow
def test_every_command_succeeds_and_writes_what_it_names(orchestrate):
    folder = orchestrate.folder
    write_stand_ins(folder)
    by_name = {page.stem: page for page in PAGES}
    for line in (line for name in WALK.split() for line in commands_of(by_name[name])):
        trial = next((each.name for each in sorted(folder.glob("results/trials/*"))), "")
        line = line.replace("27b1f0c6", trial).partition(" > ")[0]
        line = line.replace("/lab/data", "data").replace("~/", "").replace("from-co", "for-co")
        _, *arguments = shlex.split(line, comments=True)
        (orchestrate.spawn if arguments[0] == "run" else orchestrate)(*arguments)
        if "--out" in arguments:
            assert (folder / arguments[arguments.index("--out") + 1]).stat().st_size
