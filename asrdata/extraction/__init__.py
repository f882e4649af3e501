"""`asrdata features`: features on disk, with a manifest that points to them."""
