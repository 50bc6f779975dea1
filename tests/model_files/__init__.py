"""Writers of the model files that tests read. `tests/fixtures.py` runs them."""
