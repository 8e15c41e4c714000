"""Hearing a widget's messages while a cell runs.

A kernel handles its messages in turn, so a click on Stop would wait for the cell that waits for the
run. From version 7, ipykernel receives them on a thread of its own, where they can be read at once.
Every message is still delivered in its turn.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from jbayes.runtime.shell import kernel

Listener = Callable[[dict[str, Any]], None]

_LISTENERS: dict[str, Listener] = {}


def listen(comm_id: str, listener: Listener) -> Callable[[], Any]:
    """Pass the data of a comm's messages to `listener` as they arrive, until the result is called.

    It runs on the receiving thread. With a kernel that has none, it is never called.
    """
    if _tap(kernel()):
        _LISTENERS[comm_id] = listener
    return partial(_LISTENERS.pop, comm_id, None)


@cache
def _tap(running: Any) -> bool:
    """Read what the kernel receives before it is delivered, if this kernel allows that."""
    thread = getattr(running, "shell_channel_thread", None)
    deliver = getattr(running, "shell_channel_thread_main", None)
    if thread is None or deliver is None:
        return False

    def receive(frames: list[Any]) -> Any:
        try:
            if _LISTENERS:
                _read(running.session, frames)
        except Exception:
            logging.getLogger("jbayes").debug("A message was not read early.", exc_info=True)
        return deliver(frames)

    thread.io_loop.add_callback(running.shell_stream.on_recv, receive, copy=False)
    return True


def _read(session: Any, frames: list[Any]) -> None:
    _, parts = session.feed_identities(frames, copy=False)
    # This checks the signature. With the content, it would also refuse the delivery as a replay.
    message = session.deserialize(parts, content=False, copy=False)
    if message["msg_type"] == "comm_msg":
        content = session.unpack(message["content"])
        if listener := _LISTENERS.get(content["comm_id"]):
            listener(content["data"])
