"""Gives each text a label."""
