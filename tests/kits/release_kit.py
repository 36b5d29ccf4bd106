"""Compares a result with the one that an earlier release gave."""

import json

import pytest


def roughly(value, tolerance):
    return json.loads(json.dumps(value), parse_float=lambda text: pytest.approx(float(text), abs=tolerance))


def holds(found, expected):
    """A later release may add keys to a result."""
    if isinstance(expected, dict):
        return all(holds(found[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(holds, found, expected))
    return found == expected
