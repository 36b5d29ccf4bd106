"""Sequence-to-sequence: translation, pronunciation, transliteration and image-to-text."""
