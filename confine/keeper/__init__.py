"""The process that keeps one worker: its life cycle, its launch and its record."""
