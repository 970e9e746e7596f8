"""The parts of `scripts/chaos`. Start with `round.py`."""
