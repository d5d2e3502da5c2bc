"""The first steps of a run, which find its baseline, its discount and the past that it needs."""
