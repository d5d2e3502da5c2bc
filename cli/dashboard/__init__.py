"""`apex dashboard`: live plots in visdom. It only reads from Redis, so it cannot harm a run."""
