"""A team on one host, for the tests, `scripts/chaos --team` and `scripts/bench`."""
