import pytest

from svmfast.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line in a new folder, checks its exit status, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        found = main(line.split())
        printed = capsys.readouterr()
        assert found == status, printed.err
        if status:
            assert printed.err.startswith("svmfast: error: ")
            assert printed.err.count("\n") == 1
        return printed

    return run
