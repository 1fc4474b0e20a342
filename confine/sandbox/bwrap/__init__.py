"""The bubblewrap back end for Linux: mounts, a FUSE gate, and a seccomp observer."""
