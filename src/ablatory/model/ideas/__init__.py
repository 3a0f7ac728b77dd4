"""Published ideas, one to a file. `catalogue.py` says which setting switches each one on."""
