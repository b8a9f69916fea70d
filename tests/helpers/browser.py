"""A `pixelshot ui` server, and a headless Chromium that resolves no host other than 127.0.0.1."""

import os
import re
import shutil
import signal
import socket
import time
from contextlib import contextmanager
from itertools import chain

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright
from project import read_until

CHROMIUM_PATH = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
OFFLINE_OPTIONS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-background-networking",
]

requires_browser = pytest.mark.skipif(not CHROMIUM_PATH, reason="requires Chromium")
expect.set_options(timeout=60_000)


@contextmanager
def serve_project(project):
    """Run `pixelshot ui`, check that it listens on loopback only, and yield the URL that it prints."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def find_listening_addresses(parent):
        connections = chain(*(process.net_connections() for process in (parent, *parent.children(True))))
        return {
            tuple(connection.laddr) for connection in connections if connection.status == psutil.CONN_LISTEN
        }

    with project.start("pixelshot", "ui", "--port", str(port)) as server:
        try:
            url = re.search(r"Open (\S+)", read_until(server, "Open "))[1]
            while not (addresses := find_listening_addresses(psutil.Process(server.pid))):
                assert server.poll() is None, server.stdout.read()
                time.sleep(0.3)
            assert addresses == {("127.0.0.1", port)}
            yield url
        finally:
            os.killpg(server.pid, signal.SIGTERM)


@contextmanager
def open_page(url):
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=OFFLINE_OPTIONS) as browser,
    ):
        page = browser.new_page(viewport={"width": 1900, "height": 1000})
        page.set_default_timeout(60_000)
        page.goto(url)
        yield page
