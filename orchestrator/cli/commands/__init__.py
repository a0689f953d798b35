"""One file per command. Each defines a typer `app`, which is found by `cli.app`."""
