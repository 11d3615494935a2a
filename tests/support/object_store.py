"""moto's S3 on loopback, with an empty bucket named shop."""

import contextlib
import logging
import os
import threading
from unittest import mock
from urllib.parse import parse_qs

import s3fs
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

KEY, SECRET = "dummy-key", "dummy-secret"


class Server:
    """`answer(method, path)` may give a status to reply with in the store's place. A listing's path is its prefix."""

    def __init__(self):
        self.answer = lambda method, path: None
        self._moto = DomainDispatcherApplication(create_backend_app)
        self.http = make_server("127.0.0.1", 0, self._serve, threaded=True)
        region = {"region_name": "eu-west-1"}
        endpoint = f"http://127.0.0.1:{self.http.server_port}"
        self.options = {"key": KEY, "secret": SECRET, "endpoint_url": endpoint, "client_kwargs": region}
        # This stands for another program, which shares no cached listings with the session.
        self.files = s3fs.S3FileSystem(**self.options, skip_instance_cache=True, use_listings_cache=False)

    def _serve(self, request, respond):
        prefix = parse_qs(request["QUERY_STRING"]).get("prefix")
        path = f"shop/{prefix[0]}" if prefix else request["PATH_INFO"].lstrip("/")
        if status := self.answer(request["REQUEST_METHOD"], path):
            respond(status, [])
            return [b""]
        return self._moto(request, respond)

    def allow_only(self, prefix):
        self.answer = lambda method, path: None if path.startswith(prefix) else "403 Forbidden"


@contextlib.contextmanager
def serving():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with mock.patch.dict(os.environ, AWS_EC2_METADATA_DISABLED="true"):
        server = Server()
        threading.Thread(target=server.http.serve_forever, args=[0.02], daemon=True).start()
        server.files.mkdir("shop")
        try:
            yield server
        finally:
            server.answer = lambda method, path: None
            server.files.rm("shop", recursive=True)
            server.http.shutdown()
