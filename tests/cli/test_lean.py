from tests.support import python


def test_the_processes_that_last_for_a_job_import_no_argument_parser():
    code = """
        import sys
        import prefetchd.cli, prefetchd.daemon.main, prefetchd.daemon.server
        from prefetchd.cli._running import command, supervisor, watch
        print({"typer", "rich", "psutil", "numpy", "distributed"} & sys.modules.keys())
    """
    assert python(code).communicate()[0] == "set()\n"
