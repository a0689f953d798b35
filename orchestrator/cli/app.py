"""Gather the commands."""

from importlib import import_module
from pkgutil import iter_modules

from typer import Typer

from . import commands

app = Typer(
    help="Domain generalization experiments, from a grid file to a paper's tables.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

for module in iter_modules(commands.__path__):
    app.add_typer(import_module(f"{commands.__name__}.{module.name}").app)
