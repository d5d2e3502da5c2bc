"""The learner's memory and the thread that fills it. Nothing here imports torch."""
