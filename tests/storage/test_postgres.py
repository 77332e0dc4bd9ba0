"""PostgresBackend by itself, on real servers as they are set up and as they fail."""

import uuid

import pytest

from sessionkit.backends import PostgresBackend
from sessionkit.testing import BackendContract


class TestPostgres(BackendContract):
    @pytest.fixture
    def backend(self, postgres_server):
        return PostgresBackend(postgres_server.url, schema="contract", lease=0.8)
