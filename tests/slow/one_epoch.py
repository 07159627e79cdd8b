"""A user's program, for another environment to run: prints the indices of one shuffled epoch."""

import json
import sys

from prefetchd import ImageData, PrefetchClient, recipes

data = ImageData(sys.argv[1], recipes.yolox(64, arrays="numpy"))
served = []
for batch in PrefetchClient(data, batch_size=4, shuffle=True):
    assert batch.images.shape[1:] == (3, 64, 64)
    assert batch.images.std() > 1
    served += batch.indices.tolist()
print(json.dumps(served))
