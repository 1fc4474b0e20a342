"""The Linux back end that needs no privileges: Landlock refuses, and a seccomp supervisor sees each call first."""
