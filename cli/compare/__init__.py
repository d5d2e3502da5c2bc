"""`apex compare`."""
