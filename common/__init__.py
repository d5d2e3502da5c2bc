"""What actors and the learner agree on: configuration, messages, agents and envs."""
