"""Real multi-rank jobs: torchrun, and the examples for Lightning and Accelerate."""

import re
import subprocess
import sys
import textwrap

import pytest

from prefetchd import PrefetchClient
from tests.toys import Listed

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
TORCHRUN += ["--local-addr=127.0.0.1", "--nproc-per-node=2"]

SCRIPT = """
    import enum, torch, torch.distributed as dist
    from prefetchd import PrefetchClient

    class Kind(enum.Enum):
        A = 1

    class Words(torch.utils.data.Dataset):
        def __init__(self):
            self.words = {f"word {n}" for n in range(50)}
            self.table = torch.arange(8)
        def __len__(self):
            return 8
        def __getitem__(self, index):
            return Kind.A, sorted(self.words), index

    def templates_with(loader):
        (kind, _, _), = next(iter(loader))
        assert kind is Kind.A
        dist.barrier()
        from prefetchd_client.session.status import read_status
        count = len(read_status().templates)
        dist.barrier()
        loader.close()
        return count

    dist.init_process_group("gloo")
    rank = dist.get_rank()
    spawn = {"multiprocessing_context": "spawn"}
    equal = templates_with(PrefetchClient(Words(), collate_fn=lambda b: b, shard=True, **spawn))
    subset = torch.utils.data.Subset(Words(), [rank])
    unequal = templates_with(PrefetchClient(subset, collate_fn=list, **spawn))
    print(f"templates {equal} {unequal}\\n", end="")
    dist.destroy_process_group()
"""


def run(command, cwd):
    result = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return result


def test_equal_pickles_from_main_share_a_template_and_subsets_do_not(
    tmp_path, start_daemon, monkeypatch
):
    monkeypatch.setenv("PREFETCHD_SOCKET", str(start_daemon().directory))
    (tmp_path / "train.py").write_text(textwrap.dedent(SCRIPT))
    result = run([*TORCHRUN, "train.py"], tmp_path)
    assert result.stdout.splitlines() == ["templates 1 2"] * 2
    assert re.findall(r"different copies of (\w+).*Lazy", result.stderr) == ["Subset"]


def test_spawned_ranks_fork_by_default_and_keep_the_classes_of_their_script(tmp_path):
    script = """
        import threading, torch
        from prefetchd import PrefetchClient

        class Sample(list):
            pass

        def rank(_):
            for context in (None, "spawn"):
                loader = PrefetchClient([Sample()], None, multiprocessing_context=context)
                print([type(sample) is Sample for sample in loader])
            print(*PrefetchClient([threading.Lock()], collate_fn=lambda b: b[0].locked()))

        if __name__ == "__main__":
            torch.multiprocessing.spawn(rank)
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(script))
    assert run([sys.executable, "train.py"], tmp_path).stdout == "[True]\n[True]\nFalse\n"


def test_a_framework_that_would_not_shard_it_brings_a_warning(monkeypatch):
    import accelerate

    loader = PrefetchClient(Listed([1, 2]))
    assert accelerate.Accelerator(cpu=True).prepare(loader) is loader
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with loader, pytest.warns(match="shards only DataLoaders. Pass shard=True"):
        iter(loader)


def test_wrapping_a_loader_with_its_own_iter_brings_a_warning():
    from accelerate.data_loader import DataLoaderShard

    with pytest.warns(match="DataLoaderShard has its own __iter__"):
        PrefetchClient.wrap(DataLoaderShard(Listed([1, 2])))
