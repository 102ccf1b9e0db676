import pytest

from ggufsmith.write import chunks


@pytest.fixture
def in_python(monkeypatch):
    """Takes the path to which the native one leaves every fault, and whose reads and writes a test can watch."""
    monkeypatch.setattr(chunks, "write_natively", lambda *_: False)
