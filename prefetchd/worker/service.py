"""What the service does inside a rank. The client finds it as the `prefetchd` entry point."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from prefetchd_client.pickling.objects import ObjectCodec
from prefetchd_client.protocol.datasets import UserCode
from prefetchd_client.protocol.messages import Spec
from prefetchd_client.service import LocalDataset, Service, Spawner, TemplateMain


class RankService(Service):
    """Each method imports only what it needs, since a rank may use none of the others."""

    def template_main(self, code: UserCode) -> TemplateMain:
        from prefetchd.accelerate import preload
        from prefetchd.worker.forked import run_template

        if code.accelerate:
            preload()
        return run_template

    def spawner(self, code: UserCode, context: Any) -> Spawner:
        from prefetchd.worker.spawned import WorkerSpawner

        return WorkerSpawner(code, context)

    def in_process(
        self,
        spec: Spec,
        user: tuple[UserCode, ObjectCodec] | None,
        report: Callable[[str, float], None],
    ) -> LocalDataset:
        from prefetchd.worker.in_process import InProcessDataset

        return InProcessDataset(spec, user, report)
