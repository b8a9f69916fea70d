"""A `pixelshot` executable that skips the several seconds of importing PyTorch, MLflow and Matplotlib.

A server imports those libraries once, and forks a process for each command. That process takes the caller's
arguments, environment, working directory and standard streams, and imports PixelShot from the caller's
sys.path. It is not the caller's descendant: tests of signals and process trees need the real executable.
"""

import atexit
import gc
import json
import multiprocessing
import os
import select
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

PRELOADED_MODULES = (
    "pixelshot.pipeline.cli",
    "pixelshot.pipeline.commands.report",
    "pixelshot.pipeline.commands.ui",
    "pixelshot.pipeline.tracking.flavor",
    "mlflow.store.tracking.sqlalchemy_store",
    "torch._dynamo",
)
CLIENT_SOURCE = """#!/usr/bin/env python
import json, os, socket, sys

with socket.socket(socket.AF_UNIX) as connection:
    connection.connect(os.path.join(os.path.dirname(__file__), "socket"))
    socket.send_fds(connection, [b"."], [0, 1, 2])
    request = [sys.argv, sys.orig_argv, sys.path, dict(os.environ), os.getcwd()]
    connection.sendall(json.dumps(request).encode())
    connection.shutdown(socket.SHUT_WR)
    sys.exit(int(connection.makefile().read()))
"""


@cache
def start_fork_server():
    """Start the server, which exits with this process, and return the directory to put first on PATH."""
    temporary_directory = tempfile.TemporaryDirectory(dir="/tmp")  # A socket's path is limited to 107 bytes.
    directory = Path(temporary_directory.name)
    (directory / "pixelshot").write_text(CLIENT_SOURCE)
    (directory / "pixelshot").chmod(0o700)
    with socket.create_server(str(directory / "socket"), family=socket.AF_UNIX) as listener:
        server = subprocess.Popen(
            [sys.executable, "-P", "-u", __file__, str(listener.fileno())],
            env=os.environ | {"OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""},
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    atexit.register(temporary_directory.cleanup)
    atexit.register(server.communicate)
    return directory


def _preload_libraries():
    """Import the libraries through PixelShot, which configures them, and then unload PixelShot itself."""
    for name in PRELOADED_MODULES:
        import_module(name)
    for name in [name for name in sys.modules if name.partition(".")[0] == "pixelshot"]:
        del sys.modules[name]
    gc.freeze()  # Otherwise each child's garbage collector would traverse and copy the inherited heap.


def _serve_requests(listener):
    """Accept connections until standard input is closed, and then wait for the running commands."""
    while listener in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                _supervise_command(connection)
    with suppress(ChildProcessError):
        while True:
            os.wait()


def _supervise_command(connection):
    """Run the command in a child process, and send its exit code to the client."""
    process = multiprocessing.get_context("fork").Process(target=_run_command, args=[connection])
    process.start()
    process.join()
    with suppress(OSError):
        connection.sendall(b"%d" % process.exitcode)
    os._exit(0)


def _run_command(connection):
    for target, descriptor in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(descriptor, target)
        os.close(descriptor)
    with connection, connection.makefile() as request:
        sys.argv, sys.orig_argv, sys.path[:], environment, working_directory = json.load(request)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(working_directory)
    tempfile.tempdir = None  # `tempfile` caches TMPDIR.
    import_module("pixelshot.pipeline.cli").main()


if __name__ == "__main__":
    _preload_libraries()
    _serve_requests(socket.socket(fileno=int(sys.argv[1])))
