"""Which type each tensor gets: mixes, overrides, importance and size targets."""
