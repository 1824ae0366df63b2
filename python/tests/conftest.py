import pytest
from hypothesis import settings

# Seeded, so that every run tries the same examples.
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture
def in_a_folder_with_a_text(tmp_path, monkeypatch):
    from model_support import TOKENS, text_of

    monkeypatch.chdir(tmp_path)
    (tmp_path / "text").write_text(text_of(TOKENS))
