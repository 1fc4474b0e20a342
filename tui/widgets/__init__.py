"""The dashboard's widgets. Those that show long or fast-changing text draw only their visible lines."""
