"""From files to examples and symbols. Nothing here imports PyTorch."""
