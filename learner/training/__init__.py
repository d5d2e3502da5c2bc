"""From samples of the replay to updates of the agent."""
