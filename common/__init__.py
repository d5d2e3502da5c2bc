"""What the roles share, in layers. Each layer imports only those after it in this list:

policy, runs, agents, rl, nn, tasks, envs, protocol, base, presets.
"""
