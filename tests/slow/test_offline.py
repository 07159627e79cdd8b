"""The libraries still obey the settings that keep them off the network."""

import os
from datetime import timedelta
from pathlib import Path


def test_hugging_face_is_offline():
    import datasets
    import huggingface_hub

    assert huggingface_hub.is_offline_mode()
    assert datasets.config.HF_HUB_OFFLINE


def test_ultralytics_reports_nothing_and_has_its_font():
    from ultralytics import utils

    assert not utils.ONLINE
    assert not utils.AUTOINSTALL
    assert not utils.SETTINGS["sync"]
    assert Path(utils.USER_CONFIG_DIR, "Arial.ttf").is_file()


def test_s3_clients_address_loopback_with_dummy_keys():
    import boto3
    import obstore

    endpoint = os.environ["AWS_ENDPOINT_URL"]
    assert endpoint.startswith("http://127.0.0.1:")
    assert boto3.client("s3").meta.endpoint_url == endpoint
    assert boto3.Session().get_credentials().access_key == "testing"
    signed = obstore.sign(obstore.store.S3Store("bucket"), "GET", "key", timedelta(minutes=1))
    assert signed.startswith(f"{endpoint}/bucket/key?")
    assert "Credential=testing" in signed
