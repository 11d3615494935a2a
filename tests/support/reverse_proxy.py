"""A reverse proxy on loopback, which serves a dashboard under a path of its own, websockets included."""

import contextlib
import select
import socket
import socketserver
import threading
from urllib.parse import urlsplit


@contextlib.contextmanager
def reverse_proxy(link, prefix):
    """Gives the URL of `link` behind the proxy, and a list of the paths that were asked for outside the prefix.

    The proxy takes the prefix off each path, as Jupyter's does.
    """
    target, strays = urlsplit(link), []

    class Relay(socketserver.StreamRequestHandler):
        def handle(self):
            if not (first := self.rfile.readline()):
                return
            method, path, version = first.decode().split()
            headers = list(iter(lambda: self.rfile.readline().rstrip(), b""))
            if not path.startswith(f"{prefix}/"):
                strays.append(path)
                self.wfile.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
                return
            if b"upgrade: websocket" not in map(bytes.lower, headers):
                headers = [one for one in headers if not one.lower().startswith(b"connection:")]
                headers.append(b"Connection: close")
            request = [f"{method} {path.removeprefix(prefix)} {version}".encode(), *headers, b"", b""]
            with contextlib.suppress(OSError), socket.create_connection((target.hostname, target.port)) as behind:
                behind.sendall(b"\r\n".join(request))
                other = {behind: self.connection, self.connection: behind}
                while data := (source := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    other[source].sendall(data)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 64

    with Server(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}{prefix}{target.path}", strays
        finally:
            server.shutdown()
