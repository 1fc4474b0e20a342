"""`crew demo`: the real product on a scratch home, with a scripted model."""
