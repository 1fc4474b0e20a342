"""The one way in which anything is started in a sandbox: plan, confine, self-test, release."""
