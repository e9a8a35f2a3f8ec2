"""`python -m petac`, which is also how torchrun starts it."""

from petac.cli.main import app

app(prog_name="petac")
