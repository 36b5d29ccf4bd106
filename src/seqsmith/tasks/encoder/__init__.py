"""What the tasks that label text share: features, and an encoder under a CRF ("chain") or a pool."""
