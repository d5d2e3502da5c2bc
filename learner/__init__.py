"""`loop.py` runs five parts: taking in, training, publishing, saving, reporting."""
