"""What crosses a socket or lies in the ring: messages, the channel, the layout and the seeds."""
