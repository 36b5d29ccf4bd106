"""Scores candidates for a query."""
