from tests.sources.plugins import install  # noqa: F401
