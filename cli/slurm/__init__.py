"""`apex slurm`: a learner job and an array of actor jobs."""
