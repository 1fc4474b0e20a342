"""The agents that a worker can be. `base.Agent` is what each offers, and `registry` lists them."""
