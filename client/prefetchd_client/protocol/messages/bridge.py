"""The messages by which the daemon has batches computed on a Dask cluster, through its bridge."""

from __future__ import annotations

from prefetchd_client.protocol.encoding import Count, Decoder, Message
from prefetchd_client.protocol.messages.children import Reference, Task
from prefetchd_client.protocol.messages.common import Notice

# Daemon to bridge


class Connect(Message, frozen=True):
    """Connect to this scheduler. It is the first message, and comes with the ring's descriptor."""

    address: str


class Compare(Message, frozen=True):
    """Trust only the remote workers that compute this task as the node did.

    The first for a dataset comes with the descriptor of the file that it was exported to.
    """

    dataset: Count
    name: str
    task: Task
    reference: Reference


class Compute(Message, frozen=True):
    """Have a batch computed, and write it to the task's space. Ends in Computed or Declined."""

    worker: Count
    dataset: Count
    task: Task


class Recall(Message, frozen=True):
    """The batch is no longer needed. If it was `late`, the remote workers may be out of reach."""

    worker: Count
    late: bool


class Forget(Message, frozen=True):
    dataset: Count


# Bridge to daemon


class Capacity(Message, frozen=True):
    """How many batches the trusted remote workers can compute at once, for each dataset."""

    threads: dict[str, Count]  # By the dataset's number, as text.


class Computed(Message, frozen=True):
    worker: Count
    size: Count
    samples: Count | None
    carried: bytes | None


class Declined(Message, frozen=True):
    """The node must compute this batch itself. Nothing more will be written to its space."""

    worker: Count
    size: Count = 0  # If it was too large for its space.


to_bridge: Decoder[Message] = Decoder(Connect | Compare | Compute | Recall | Forget)
from_bridge: Decoder[Message] = Decoder(Capacity | Computed | Declined | Notice)
