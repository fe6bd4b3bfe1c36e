"""Ends a command soon after Ctrl-C, even inside a long call that Python cannot interrupt."""

import os
import signal
import socket
import threading
import time

from fastrec.commands.common.terminal import note
from fastrec.storage.atomic import discard_drafts

INTERRUPTED = 130
_GRACE_SECONDS = 0.6


def _watch(signals: socket.socket, kept_open: socket.socket) -> None:
    """`kept_open` is the writing end, which would close if nothing referred to it."""
    while signals.recv(1)[0] != signal.SIGINT:
        pass
    time.sleep(_GRACE_SECONDS)
    discard_drafts()
    note("error: interrupted")
    os._exit(INTERRUPTED)


def watch_for_ctrl_c() -> None:
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.fileno())
    threading.Thread(target=_watch, args=(reader, writer), daemon=True).start()
