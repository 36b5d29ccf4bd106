"""Every setting, defined once: a field is the flag, the TOML key, the Python keyword and the help."""
