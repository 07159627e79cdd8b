from typer.testing import CliRunner

from prefetchd.cli._app import build_app


def test_tables_are_listed_and_are_cleared_only_by_name(tmp_path, monkeypatch):
    def cache(*words):
        return CliRunner().invoke(build_app(["cache"]), ["cache", *words]).stdout

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (table := tmp_path / "prefetchd/tables/0123.parquet").parent.mkdir(parents=True)
    table.write_bytes(b"rows")
    assert "\ntables " in cache()
    assert "Freed 0 KiB" in cache("--clear")
    assert table.exists()
    cache("tables", "--clear")
    assert not table.exists()
