from __future__ import annotations

from typing import Annotated

import typer

from ukemi._cli.output import needs_extra
from ukemi.errors import SettingsError


def command(
    base_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Use this OpenAI-compatible server. Its key, if any, is OPENAI_API_KEY."),
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The model on that server.")] = None,
    serve: Annotated[
        bool, typer.Option("--serve", help="Open the console on a batch, with reviews to answer.")
    ] = False,
) -> None:
    """Watch a small agent fail on the bare SDK, and then recover. Needs no key."""
    if serve:
        if base_url or model:
            raise SettingsError("--serve uses the scripted provider, so it takes no --base-url or --model")
        with needs_extra("server"):
            from ukemi._demo import console
        console.run()
        return
    if (base_url is None) != (model is None):
        raise SettingsError("--base-url and --model go together")
    if base_url is not None and not base_url.startswith(("http://", "https://")):
        raise SettingsError("--base-url must start with http:// or https://")
    from ukemi._demo import show
    from ukemi._settings import settings

    settings()  # a bad ukemi.toml is reported now, and not as the agent's failure
    if base_url and model:
        show.real(base_url, model)
    else:
        show.scripted()
