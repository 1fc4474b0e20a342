"""The Linux back end that needs no privileges: Landlock refuses, and a warden in the keeper sees each call first."""
