from browser_fixtures import chromium, visit  # noqa: F401
