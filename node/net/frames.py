"""A message travels as small frames.

ZeroMQ has one limit on a frame's size, which holds from a connection's first byte. Until the
handshake ends it keeps one frame at most, so that limit is what a connection with no key can hold.
"""

import zmq

from bqfl.node.net.monitored import Socket

FRAME_BYTES_MAX = 64 << 10


def send_message(socket: Socket, message: bytes, flags: int = 0) -> None:
    """ZeroMQ's queue counts whole messages, so it takes all of the frames or none."""
    view = memoryview(message)
    starts = range(0, len(view) or 1, FRAME_BYTES_MAX)
    for start in starts:
        more = zmq.SNDMORE if start != starts[-1] else 0
        socket.send(view[start : start + FRAME_BYTES_MAX], flags | more)


def finish_message(socket: Socket, first: zmq.Frame, bytes_max: int) -> bytes | None:
    """Reads the frames after `first`. None if they are too many, or not as `send_message` cuts."""
    frame, frames, is_sound = first, [first.buffer], True
    while frame.more:
        is_sound &= len(frame) == FRAME_BYTES_MAX and len(frames) * FRAME_BYTES_MAX < bytes_max
        frame = socket.recv(copy=False)
        if is_sound:
            frames.append(frame.buffer)
    return b"".join(frames) if is_sound and sum(map(len, frames)) <= bytes_max else None
