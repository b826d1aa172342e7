"""Throwaway databases on the PostgreSQL server that MEMEX_TEST_POSTGRES names."""

import os
import secrets
from contextlib import contextmanager

import pytest

SERVER = os.environ.get("MEMEX_TEST_POSTGRES")


@contextmanager
def fresh_database():
    """The URL of a new, empty database. Skips the test where there is no server."""
    if not SERVER:
        pytest.skip("MEMEX_TEST_POSTGRES names no server; .ci/programs/postgres starts one")
    import psycopg

    name = "test_" + secrets.token_hex(8)
    with psycopg.connect(SERVER, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        try:
            yield f"{SERVER}{'&' if '?' in SERVER else '?'}dbname={name}"
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
