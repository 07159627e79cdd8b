"""Runs the benchmarks on a COCO dataset, and writes their tables and plot into the manual."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from prefetchd import ImageData

DOCS = Path(__file__).parents[1] / "docs"
COMMANDS = {
    "unchanged": "unchanged {coco}",
    "failures": "failures",
    "speed": "speed --coco {coco}",
    "profile": "profile --coco {coco}",
    "starts": "starts {coco}",
    "whole_job": "whole_job --coco {coco}",
    "memory": "memory {coco} --plot {images}/memory.png",
    "waiting": "waiting {coco}",
    "datasets": "datasets {pictures}",
    "likeness": "likeness {coco}",
    "accuracy": "accuracy",
    "forking": "forking",
    "streams": "streams {pictures}",
    "tables": "tables {pictures}",
    "profiler": "profiler {coco}",
    "pinning": "pinning",
    "beside_ranks": "beside_ranks",
    "cluster": "cluster",
    "remote": "remote {coco}",
    "mixes": "mixes",
    "first_jobs": "first_jobs {coco}",
    "daemon_cost": "daemon_cost",
    "simulated_node": "simulated_node",
    "large_tables": "large_tables",
    "large_coco": "large_coco {large} {pictures}",
    "dataset_memory": "dataset_memory {large}",
}
"""Each prints Markdown, which goes between the two comments of its name in the manual."""


def publish(name, table):
    (page,) = (page for page in DOCS.rglob("*.md") if f"<!-- {name} -->" in page.read_text())
    before, _, after = re.split(f"<!-- /?{name} -->", page.read_text())
    page.write_text(f"{before}<!-- {name} -->\n\n{table}\n\n<!-- /{name} -->{after}")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("coco", type=Path, help="a COCO file or its folder")
    parser.add_argument("--large", type=Path, help="a JSON file of COCO train's size and images")
    parser.add_argument("--only", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    options = parser.parse_args()
    values = vars(options) | {"pictures": Path(ImageData(options.coco, [])._catalog[0].file).parent}
    failed = []
    for name in options.only:
        if "{large}" in COMMANDS[name] and not options.large:
            print(f"{name} needs --large, so its table stays as it is", file=sys.stderr)
            continue
        words = (w.format(**values, images=DOCS / "images") for w in COMMANDS[name].split())
        command = [sys.executable, "-m", f"benchmarks.{next(words)}", *words]
        print(f"== {name}", file=sys.stderr, flush=True)
        run = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        print(run.stdout, flush=True)
        if run.returncode:
            failed.append(name)
        elif run.stdout.strip():  # One that lacks its peer prints nothing.
            publish(name, run.stdout.strip())
    sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
