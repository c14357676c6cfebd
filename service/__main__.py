"""The `descent-service` command."""

import argparse

import uvicorn


def main() -> None:
    parser = argparse.ArgumentParser(prog="descent-service", description="Serve calculus on formulas over HTTP.")
    parser.add_argument("--host", default="127.0.0.1", help="address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8000, help="port to listen on (default: %(default)s)")
    parser.add_argument("--workers", type=int, default=1, help="processes; one for each core (default: %(default)s)")
    uvicorn.run("service.api.app:create_app", factory=True, access_log=False, **vars(parser.parse_args()))


if __name__ == "__main__":
    main()
