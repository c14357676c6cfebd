"""Real nginx on loopback, with the shipped configuration. Only its addresses and its folder are changed."""

import re
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.server import HOST, Server

CONFIGURATION = Path(__file__).parents[2] / "deploy" / "nginx.conf"


@contextmanager
def nginx_before(*replicas: Server) -> Iterator[int]:
    """Yields the port that nginx listens on."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]

    def one_line_each(line: re.Match[str]) -> str:
        return "".join(line[0].replace("service:8000", f"{HOST}:{replica.connection.port}") for replica in replicas)

    with TemporaryDirectory() as folder:
        # Started by root, nginx does its work as another user.
        Path(folder).chmod(0o755)
        text = CONFIGURATION.read_text().replace("/tmp/", f"{folder}/").replace("listen 8080", f"listen {HOST}:{port}")
        file = Path(folder, "nginx.conf")
        file.write_text(re.sub(r"server service:8000.*\n", one_line_each, text))
        command = ["nginx", "-e", "stderr", "-c", file, "-g", "daemon off;"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                Server(process, port).connection.close()
                yield port
            finally:
                process.terminate()
