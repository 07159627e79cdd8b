"""Settings that keep Hugging Face, Ultralytics and S3 clients off the network."""

import contextlib
import json
import os
import shutil
import socket
import tempfile
from pathlib import Path

import matplotlib
import pytest


@contextlib.contextmanager
def offline():
    """Applies the settings to this process and its children. Enter it before the imports."""
    with (
        tempfile.TemporaryDirectory(prefix="prefetchd-offline-") as home,
        socket.socket() as deaf,
        pytest.MonkeyPatch.context() as patch,
    ):
        deaf.bind(("127.0.0.1", 0))  # It never listens, so it refuses a client without a server.
        for name in list(os.environ):
            if name.startswith(("AWS_", "HF_", "YOLO_", "ULTRALYTICS_")):
                patch.delenv(name)
        settings = {
            **_hugging_face(Path(home)),
            **_ultralytics(Path(home)),
            **_s3(deaf.getsockname()[1]),
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        yield


def _hugging_face(home):
    return {
        "HF_HOME": str(home / "huggingface"),
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_DATASETS_OFFLINE": "1",
    }


def _ultralytics(home):
    """A trainer must also be given amp=False and a .yaml model, or it asks for weights."""
    folder = home / "Ultralytics"
    folder.mkdir()
    font = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    for name in ("Arial.ttf", "Arial.Unicode.ttf"):  # It downloads these if they are missing.
        shutil.copy(font, folder / name)
    reporters = dict.fromkeys(("sync", "clearml", "comet", "dvc", "mlflow", "raytune"), False)
    folders = {f"{kind}_dir": str(home / kind) for kind in ("datasets", "runs", "weights")}
    (folder / "settings.json").write_text(json.dumps(reporters | folders))
    return {"YOLO_CONFIG_DIR": str(home), "YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false"}


def _s3(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
