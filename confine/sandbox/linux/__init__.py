"""What both Linux back ends use: seccomp, and ways to look at a process or a path."""
