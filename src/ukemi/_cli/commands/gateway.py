"""`ukemi gateway`: model recovery behind a base URL."""

from __future__ import annotations

from typing import Annotated

import typer

from ukemi import _settings
from ukemi._cli.output import needs_extra, printable
from ukemi._diagnosis.redact import redact


def command(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs tokens in UKEMI_GATEWAY_TOKENS.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8484,
    upstream: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Front this provider with each client's own key and model, not the routes."),
    ] = None,
) -> None:
    """Serve the OpenAI and Anthropic APIs with recovery, for an agent in any language."""
    with needs_extra("server"):
        from ukemi._gateway.server import run

    def announce(url: str) -> None:
        lines = [f"ukemi gateway on {url}", f"  OpenAI clients:     {url}/v1", f"  Anthropic clients:  {url}"]
        if upstream is not None:
            lines.append(f"  Every model goes to {redact(upstream)}, with the client's own key.")
        else:
            for name, entries in _settings.settings().routes.items():
                lines.append(f'  Model "{name}": {", then ".join(entry.model for entry in entries)}')
        print(printable("\n".join(lines)), flush=True)

    run(host, port, upstream, announce)
