"""`apex report`: one page for whoever decides."""
