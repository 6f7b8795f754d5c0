"""The `download` fixture skips a test only for a Hub that is away or lacks the model. This one's Hub is on loopback."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("HF_TOKEN", raising=False)


def outcome(download):
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception)) as raised:
        download("someone/model")
    return "skips" if raised.type is pytest.skip.Exception else "fails"


@pytest.mark.parametrize(("status", "expected"), [(404, "skips"), (400, "fails"), (200, "fails")])
def test_the_hubs_answer_decides(download, monkeypatch, status, expected):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"not JSON")

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        try:
            assert outcome(download) == expected
        finally:
            server.shutdown()


def test_an_unreachable_hub_skips(download, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        assert outcome(download) == "skips"
