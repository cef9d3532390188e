"""`pocketrl serve`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pocketrl.cli.fleet import Location


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8750,
    host: Annotated[str, typer.Option(help="Any but loopback needs TLS.")] = "127.0.0.1",
    database: Location = None,
    cert: Annotated[Path | None, typer.Option(help="A TLS certificate chain, as PEM.")] = None,
    key: Annotated[Path | None, typer.Option(help="The certificate's private key.")] = None,
    behind_tls_proxy: Annotated[
        bool, typer.Option("--behind-tls-proxy", help="State that a proxy provides TLS.")
    ] = False,
    planning: Annotated[float, typer.Option(help="The share of one core for learning.")] = 0.5,
    rate: Annotated[float, typer.Option(help="Requests a second from one device.")] = 200.0,
) -> None:
    """Run the server that fleets of devices learn through."""
    from pocketrl.base.errors import needs_extra

    def ready(url: str, opened: Any) -> None:
        typer.echo(f"Serving {opened.name} at {url}")
        typer.echo("Fleets and tokens: pocketrl fleet --help. Stop with Ctrl-C.")

    with needs_extra("cloud"):
        from pocketrl.cloud import server

        server.serve(
            database,
            host=host,
            port=port,
            cert=cert,
            key=key,
            behind_tls_proxy=behind_tls_proxy,
            planning=planning,
            rate=rate,
            ready=ready,
        )
