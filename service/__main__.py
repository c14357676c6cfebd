"""The `descent-service` command."""

import argparse
import importlib

from pydantic import ValidationError

from service import __version__


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="descent-service",
        description="Serve calculus on formulas over HTTP.",
        epilog="Other settings and the limits are environment variables, such as DESCENT_API_KEY.",
    )
    parser.add_argument("--host", default="127.0.0.1", help="address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8000, help="port to listen on (default: %(default)s)")
    parser.add_argument("--workers", type=int, default=1, help="processes; one for each core (default: %(default)s)")
    parser.add_argument("--version", action="version", version=__version__)
    arguments = parser.parse_args()
    if arguments.workers < 1 or not 0 <= arguments.port < 2**16:
        parser.error("--workers must be at least 1, and --port from 0 to 65535")
    try:
        # Each reads the environment as it loads. A mistake should stop us here, not in every worker.
        importlib.import_module("service.settings")
        importlib.import_module("service.limits")
    except ValidationError as error:
        parser.error("; ".join(f"DESCENT_{str(fault['loc'][0]).upper()}: {fault['msg']}" for fault in error.errors()))

    from service.api.server import run

    run(arguments.host, arguments.port, arguments.workers)


if __name__ == "__main__":
    main()
