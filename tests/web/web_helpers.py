import json
import os
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest


def missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


class Client:
    """Sends the token and its own origin, unless a header is overridden or None."""

    def __init__(self, url):
        parts = urlsplit(url)
        self.host, self.port, self.token = (
            parts.netloc,
            parts.port,
            parse_qs(parts.query)["token"][0],
        )

    def request(self, method, path, **headers):
        usual = {"Authorization": f"Bearer {self.token}", "Origin": f"http://{self.host}"}
        connection = HTTPConnection(self.host, timeout=60)
        try:
            sent = {name: value for name, value in (usual | headers).items() if value is not None}
            connection.request(method, path, headers=sent)
            response = connection.getresponse()
            text = response.read().decode()
            return SimpleNamespace(status=response.status, headers=response.headers, text=text)
        finally:
            connection.close()

    def get(self, path="/", **headers):
        return self.request("GET", path, **headers)

    def post(self, path, **headers):
        return self.request("POST", path, **headers)

    def stats(self):
        return json.loads(self.get("/stats").text)


def fail(queue, *messages):
    """Run a job that fails with each message, and return their ids."""
    ids = queue.enqueue_many("web_jobs:refuse", messages)
    queue.work(1, burst=True)
    return ids
