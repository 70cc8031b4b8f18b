"""A fork server, which saves a test's process the seconds that importing torch takes. See the `python` fixture.

The process is a real one, with its own folder, environment, streams and exit. But it has torch before devlint starts,
which a user's process does not, so some tests of each kind go without. Its children start as usual.
"""

import gc
import importlib
import json
import os
import runpy
import selectors
import signal
import socket
import subprocess
import sys
import time

_LONGEST_MESSAGE = 200_000


class Server:
    def __init__(self):
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            # With -c, as with -m, the working folder is on the path, and this file's is not.
            command = [sys.executable, "-c", f"import runpy; runpy.run_path({__file__!r})['serve']()"]
            environment = {**os.environ, "OMP_NUM_THREADS": "1"}
            self._process = subprocess.Popen(command, stdin=theirs, stdout=subprocess.DEVNULL, env=environment)

    def close(self):
        self._channel.close()
        self._process.wait()

    def run(self, arguments, *, cwd, env, timeout):
        """Like `subprocess.run([sys.executable, *arguments], capture_output=True, text=True)`, for a script or -m."""
        readers, writers = zip(os.pipe(), os.pipe(), strict=True)
        socket.send_fds(self._channel, [json.dumps([arguments, os.fspath(cwd), env]).encode()], writers)
        for writer in writers:
            os.close(writer)
        pid = int(self._channel.recv(_LONGEST_MESSAGE))
        try:
            output = _read_to_end(readers, timeout)
        except BaseException:
            os.kill(pid, signal.SIGKILL)
            raise
        finally:
            status = int(self._channel.recv(_LONGEST_MESSAGE))
            for reader in readers:
                os.close(reader)
        return subprocess.CompletedProcess(arguments, status, *output)


def _read_to_end(readers, timeout):
    deadline, read = time.monotonic() + timeout, dict.fromkeys(readers, b"")
    with selectors.DefaultSelector() as selector:
        for reader in readers:
            selector.register(reader, selectors.EVENT_READ)
        while selector.get_map():
            if time.monotonic() > deadline:
                raise TimeoutError(f"no end in {timeout} s: {list(read.values())}")
            for key, _ in selector.select(1):
                read[key.fd] += (more := os.read(key.fd, 65536))
                if not more:
                    selector.unregister(key.fd)
    return [data.decode() for data in read.values()]


def serve():
    gc.disable()
    importlib.import_module("torch._dynamo")
    gc.freeze()
    gc.enable()
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    while True:
        request, streams, _, _ = socket.recv_fds(channel, _LONGEST_MESSAGE, 2)
        if not request:
            os._exit(0)
        if (pid := os.fork()) == 0:
            channel.close()
            return _become(*json.loads(request), streams)
        for stream in streams:
            os.close(stream)
        channel.send(b"%d" % pid)
        channel.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _become(arguments, cwd, env, streams):
    for number, stream in enumerate(streams, 1):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    if arguments[:3] == ["-m", "devlint", "run"]:
        arguments = _handed_over(arguments[2:])
    elif arguments[:3] == ["-m", "devlint", "rehearse"]:
        importlib.import_module("devlint.rehearse.job").Popen = _Fork
    importlib.import_module("devlint.live.inherit").resume()  # As the start-up hook does in a new process.
    if arguments[0] == "-m":
        sys.argv[:], sys.path[0] = arguments[1:], cwd
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv[:], sys.path[0] = arguments, os.path.dirname(os.path.abspath(arguments[0]))
        runpy.run_path(arguments[0], run_name="__main__")


class _Exec(BaseException):
    pass


def _handed_over(arguments):
    """The script and arguments with which `devlint` would replace this process, and so lose torch."""

    def execv(executable, command):
        raise _Exec(*command[1:])

    real, os.execv = os.execv, execv
    try:
        importlib.import_module("devlint.cli").main(arguments, prog_name="devlint")
    except _Exec as replacement:
        return [word for word in replacement.args if word != "-u"]
    finally:
        os.execv = real


class _Fork:
    """In place of the `Popen` that starts a run of a rehearsal's job."""

    returncode = None

    def __init__(self, command, stdin, stdout, stderr):
        self.pid = os.fork()
        if self.pid == 0:
            os.dup2(stdout.fileno(), 1)
            os.dup2(stderr.fileno(), 2)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            try:  # The parent's clean-up is on this stack, and must not run here.
                importlib.import_module("devlint.live.inherit").resume()
                sys.argv[:] = [word for word in command[1:] if word != "-u"]
                runpy.run_path(sys.argv[0], run_name="__main__")
            except SystemExit as ending:
                os._exit(ending.code or 0)
            finally:
                os._exit(1)

    def poll(self, flags=os.WNOHANG):
        if self.returncode is None and (ended := os.waitpid(self.pid, flags))[0]:
            self.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.returncode

    def wait(self):
        return self.poll(0)
