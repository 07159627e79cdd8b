"""Under `prefetchd run`, workers are started as the script asks."""

import textwrap

from tests.support import PREFETCHD, succeed

SPAWNING = """
    import multiprocessing, os, random, sys, threading, torch
    from concurrent.futures import ThreadPoolExecutor

    POOL = ThreadPoolExecutor(1)  # As polars' does, it hangs a fork once it has been used.
    POOL.submit(int).result()

    class Sample:
        def __init__(self, *values):
            self.values = values

    class Pooled:
        def __init__(self):
            self.epoch, self.calls = torch.zeros(()).share_memory_(), 0
        def __len__(self):
            return 5
        def __getitem__(self, index):
            self.calls += 1
            variables = os.getenv("CUDA_VISIBLE_DEVICES"), os.getenv("LOCAL_RANK"), __name__
            pooled = POOL.submit(abs, -index).result()
            return Sample(pooled, random.random(), self.calls, int(self.epoch), *variables)

    if __name__ == "__main__":
        multiprocessing.set_start_method(sys.argv[1])
        os.environ.update(CUDA_VISIBLE_DEVICES="3", LOCAL_RANK="1")
        torch.manual_seed(0)
        options = {"num_workers": 2, "persistent_workers": True}
        loader = torch.utils.data.DataLoader(Pooled(), None, True, **options)
        for epoch in range(2):
            loader.dataset.epoch.fill_(epoch)
            print([type(sample) is Sample and sample.values for sample in loader])
"""


def test_the_scripts_start_method_is_honoured(tmp_path):
    (tmp_path / "train.py").write_text(textwrap.dedent(SPAWNING))
    python = PREFETCHD[0]
    expected = succeed([python, "train.py", "forkserver"], tmp_path).stdout
    for method in ("spawn", "forkserver"):
        result = succeed(
            [*PREFETCHD, "run", "--strict", "--", python, "train.py", method], tmp_path
        )
        assert result.stdout == expected
        assert "10 batches" in result.stderr
    assert "'3', '1', '__mp_main__'" in expected
