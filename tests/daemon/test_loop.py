import gc
import socket
import weakref

from prefetchd.daemon.loop import EventLoop, LoopChannel
from prefetchd_client.protocol import messages as m


class Owner:
    def __init__(self, loop, sock):
        self.link = LoopChannel(loop, sock, m.from_child, self.hear, self.hear, self.hear)

    def hear(self, *_):
        pass


def test_the_owner_of_a_channel_that_has_ended_is_freed_without_a_collection():
    loop, (ours, theirs) = EventLoop(), socket.socketpair()
    gc.disable()
    try:
        owner = weakref.ref(Owner(loop, ours))
        assert owner()
        theirs.close()
        loop.poll(None, lambda: None)
        assert not owner()
    finally:
        gc.enable()
