"""Forks `mpi-ps` from a process that has done the slow imports, which would be most of a short test's time.

    python zygote.py SOCKET             serves until its input closes
    python -S zygote.py SOCKET WORDS    stands in for `mpi-ps WORDS`, also as a rank under mpirun

WORDS may also be a script and its arguments. With WITH_TORCH in its environment, the server imports PyTorch too.

The fork gets the stand-in's environment, folder, streams and line to the launcher, and dies with it.
"""

import marshal
import os
import signal
import socket
import sys


def stand_in(address, words):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(address)
        descriptors = [0, 1, 2, *([int(os.environ["PMI_FD"])] if "PMI_FD" in os.environ else [])]
        socket.send_fds(connection, [marshal.dumps((words, os.path.realpath("."), dict(os.environ)))], descriptors)
        code = int(connection.recv(8))
    if code < 0:
        signal.raise_signal(-code)
    return code


def warm_up():
    import gc
    from importlib import import_module

    from mpi_ps.kinds import KINDS, kind_named

    for name in ("cli", "workflows.train", "workflows.plan", "workflows.evaluate", "engines.ps.strategy"):
        import_module(f"mpi_ps.{name}")
    for name in ("sklearn.linear_model", "sklearn.metrics"):
        import_module(name)
    for name in KINDS:
        kind_named(name)
    if "WITH_TORCH" in os.environ:
        import_module("torch._dynamo")  # The first optimiser would.
    assert "mpi4py.MPI" not in sys.modules, "MPI does not survive a fork"
    gc.freeze()


def accept_in_a_fork(address):
    from select import select

    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.bind(address)
        server.listen()
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        print("ready", flush=True)
        while sys.stdin not in select([server, sys.stdin], [], [])[0]:
            connection = server.accept()[0]
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return connection
            connection.close()
    os._exit(0)


def supervise(connection, child):
    from contextlib import suppress
    from threading import Thread

    def kill_with_the_stand_in():
        connection.recv(1)
        with suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)

    Thread(target=kill_with_the_stand_in).start()
    connection.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os._exit(0)


def serve(address):
    warm_up()
    with accept_in_a_fork(address) as connection:
        request, descriptors, *_ = socket.recv_fds(connection, 1 << 20, 4)
        if child := os.fork():
            supervise(connection, child)
    sys.argv[1:], sys.path[0], environment = marshal.loads(request)
    os.chdir(sys.path[0])
    os.environ.update(environment | ({"PMI_FD": str(descriptors[3])} if "PMI_FD" in environment else {}))
    for number, own in enumerate(descriptors[:3]):
        os.dup2(own, number)
    if sys.argv[1].endswith(".py"):
        import runpy

        del sys.argv[0]
        runpy.run_path(sys.argv[0], run_name="__main__")
        return 0
    return sys.modules["mpi_ps.cli"].main()


sys.exit(stand_in(sys.argv[1], sys.argv[2:]) if sys.argv[2:] else serve(sys.argv[1]))
