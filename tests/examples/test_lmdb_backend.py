import runpy

import pytest
from support.processes import ROOT

from sessionkit.testing import BackendContract


class TestLMDB(BackendContract):
    @pytest.fixture
    def backend(self, tmp_path):
        pytest.importorskip("lmdb")
        example = runpy.run_path(ROOT / "examples" / "lmdb_backend.py")
        return example["LMDBBackend"](tmp_path / "lmdb", lease=2)
