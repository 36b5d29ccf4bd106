"""Cuts text into words."""
