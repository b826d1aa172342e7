import pytest

from tests.support.chat import strict


@pytest.fixture
def upstream(upstream):
    """Without the published schema, which is slow, and which the proxy's own tests check."""
    upstream.script = strict(check_schema=False)
    return upstream


@pytest.fixture
def start(start):
    """With a model `plain`, whose cache reads at a tenth and writes for free unless a test says otherwise."""

    def run(settings=None, *more, **policy):
        models = (settings or {}).get("models", {})
        plain = {"cache_read": 0.1, "cache_write": 1, **models.get("*", {}), **models.get("plain", {})}
        return start({**(settings or {}), "models": {**models, "plain": plain}}, *more, **policy)

    return run
