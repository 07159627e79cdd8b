"""Real multi-rank jobs: by torchrun, and by `mp.spawn`."""

import re
import sys
import textwrap

import pytest

from tests.support import succeed, torchrun

pytestmark = pytest.mark.usefixtures("on_the_shared_daemon")

SCRIPT = """
    import enum, os, torch, torch.distributed as dist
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
            return Kind.A, sorted(self.words), os.getppid()

    def templates_with(loader):
        (kind, _, template), = next(iter(loader))
        assert kind is Kind.A
        dist.all_gather_object(templates := [0, 0], template)
        loader.close()
        return len(set(templates))

    dist.init_process_group("gloo")
    rank = dist.get_rank()
    spawn = {"multiprocessing_context": "spawn"}
    equal = templates_with(PrefetchClient(Words(), collate_fn=lambda b: b, shard=True, **spawn))
    subset = torch.utils.data.Subset(Words(), [rank])
    unequal = templates_with(PrefetchClient(subset, collate_fn=list, **spawn))
    print(f"templates {equal} {unequal}\\n", end="")
    dist.destroy_process_group()
"""


def test_equal_pickles_from_main_share_a_template_and_subsets_do_not(tmp_path):
    """Each rank is a new Python, whose sets have an order of their own."""
    (tmp_path / "train.py").write_text(textwrap.dedent(SCRIPT))
    result = succeed([*torchrun(), "train.py"], tmp_path)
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
    assert succeed([sys.executable, "train.py"], tmp_path).stdout == "[True]\n[True]\nFalse\n"
