"""`apex export`: a policy as a file that runs without this package."""
