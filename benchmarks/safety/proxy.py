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
_BY_NAME = "service:8000 resolve"


@contextmanager
def nginx_before(*replica_ports: int) -> Iterator[int]:
    """Yields the port that nginx listens on."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]

    def one_line_each(line: re.Match[str]) -> str:
        return "".join(line[0].replace(_BY_NAME, f"{HOST}:{replica}") for replica in replica_ports)

    with TemporaryDirectory() as folder:
        # Started by root, nginx does its work as another user.
        Path(folder).chmod(0o755)
        text = CONFIGURATION.read_text().replace("/tmp/", f"{folder}/").replace("listen 8080", f"listen {HOST}:{port}")
        file = Path(folder, "nginx.conf")
        text = re.sub(r"^ *resolver .*", "", text, flags=re.MULTILINE)
        file.write_text(re.sub(f"server {_BY_NAME}.*\n", one_line_each, text))
        command = ["nginx", "-e", "stderr", "-c", file, "-g", "daemon off;"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                Server(process, port).connection.close()
                yield port
            finally:
                process.terminate()
