"""Words why a batch is late, for a rank that has waited long and asks."""

from __future__ import annotations

from prefetchd.daemon.pool import WorkerPool
from prefetchd.scheduling.scheduler import Scheduler
from prefetchd.system.worker_status import read_worker_status


def explain(
    scheduler: Scheduler, pool: WorkerPool, client: int, job: int | None, now: float
) -> str:
    """Say why a client's batch is not ready, or with no `job` why its dataset is not open."""
    if job is None:
        return "the daemon is still loading it."
    waited = scheduler.clients[client].jobs.get(job)
    if waited is None:
        return "the daemon has no request for them yet."
    deaths = (
        f" Workers that have died on this batch: {len(waited.deaths)}." if waited.deaths else ""
    )
    for worker in scheduler.workers.values():
        if worker.job is waited and (process := pool.processes.get(worker.id)):
            entry = read_worker_status(process.status_file)
            what = (
                "the batch as a whole" if entry.slot is None else f"sample {entry.slot + 1} of them"
            )
            what += f" ({entry.file})" if entry.file else ""
            return (
                f"worker {process.pid} has been on {what} for {now - process.since:.0f} s.{deaths}"
            )
    busy = scheduler.staffing.busy
    if busy >= scheduler.slots:
        return f"all {busy} workers are busy with other batches.{deaths}"
    if scheduler.dispatcher.must_yield(waited.client):
        return f"{busy} workers are busy, and the rest are kept for quicker batches.{deaths}"
    return f"there is no room for the batch until others are released.{deaths}"
