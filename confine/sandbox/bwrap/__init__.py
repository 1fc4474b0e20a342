"""The Linux back end: bubblewrap for the view, a FUSE gate for everything decided by name."""
