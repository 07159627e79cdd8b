"""Unchanged programs end as they did before when `prefetchd run` serves their loaders."""

import re
import sys

import pytest

from tests.slow.launching import PROGRAMS, launch
from tests.support import PREFETCHD, torchrun


@pytest.fixture
def served(daemon, tmp_path):
    """Runs a command under `run`, which must serve that many loaders and at least those samples."""

    def run(*command, loaders, samples):
        before = daemon.status().counters
        ours = [*PREFETCHD, "--socket", daemon.directory, "run", "--strict"]
        ranks, said = launch(tmp_path / "served", *ours, *command)
        after = daemon.status().counters
        assert after["samples"] - before.get("samples", 0) >= samples
        assert after.get("failed") == before.get("failed")
        assert re.findall(r"prefetchd: Served (\d+) loaders", said) == [str(loaders)]
        return ranks

    return run


@pytest.fixture
def both_ways(served, tmp_path):
    def run(*command, **counts):
        ranks = served(*command, **counts)
        assert ranks == launch(tmp_path / "plain", *command)[0]
        return ranks

    return run


@pytest.fixture(scope="module")
def plain_ddp(tmp_path_factory):
    command = *torchrun("torch._dynamo"), PROGRAMS / "with_ddp.py"
    return launch(tmp_path_factory.mktemp("ddp") / "plain", *command)[0]


@pytest.mark.parametrize("launcher", [torchrun(), [sys.executable]], ids=["torchrun", "spawn"])
def test_ddp_by_epochs_and_by_detectron2s_endless_stream(served, plain_ddp, launcher):
    samples = 2 * (48 + 2 * 10) + 2 * 40
    first, second = served(*launcher, PROGRAMS / "with_ddp.py", loaders=6, samples=samples)
    assert [first, second] == plain_ddp
    assert first["by_steps"] == second["by_steps"]


def test_lightning_with_ddp_persistent_workers_and_a_resume(both_ways):
    program = PROGRAMS / "with_lightning.py"
    first, second = both_ways(sys.executable, program, loaders=8, samples=3 * (48 + 24))
    assert first == second
    assert (first["first"][0], first["resumed"][0]) == (12, 18)


def test_hugging_faces_trainer_evaluates_each_sample_once_and_resumes_in_mid_epoch(both_ways):
    program = PROGRAMS / "with_transformers.py"
    launcher = torchrun("datasets", "transformers.trainer")
    first, _ = both_ways(*launcher, program, loaders=15, samples=3 * 96 + 32 + 4 * 25)
    assert [metrics["count"] for _, metrics in first.values()] == [25] * 4


def test_mmengines_runner_sees_the_pipeline_that_a_hook_switched(both_ways):
    program = PROGRAMS / "with_mmengine.py"
    (rank,) = both_ways(sys.executable, program, loaders=2, samples=9 * 16)
    assert rank["mixed"] == [True] * 32 + [False] * 32


def test_torchdatas_loader_keeps_its_workers_and_its_state_and_is_named(daemon, tmp_path):
    code = """if True:
        import torch
        from torchdata.stateful_dataloader import StatefulDataLoader
        first, second = (StatefulDataLoader(range(8), 2, num_workers=1) for _ in range(2))
        next(iter(first))
        second.load_state_dict(first.state_dict())
        torch.save(torch.cat(list(second)).tolist(), "rank0.pt")
    """
    command = [*PREFETCHD, "--socket", daemon.directory, "run", sys.executable, "-c", code]
    ranks, said = launch(tmp_path / "served", *command)
    assert ranks == [[2, 3, 4, 5, 6, 7]]
    assert said.count("leaves the StatefulDataLoader of range to torch's workers: it makes") == 1
    assert "prefetchd: Left to torch's workers: StatefulDataLoader of range." in said


@pytest.mark.timeout(900)  # It may have to build the environment.
def test_the_hook_holds_on_the_oldest_torch(oldest):
    oldest.pytest("tests/integrations/test_install.py")
