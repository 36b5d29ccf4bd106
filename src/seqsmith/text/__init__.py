"""From files to symbols: decoding, vocabularies and corpora. Nothing here imports PyTorch."""
