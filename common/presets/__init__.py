"""Named sets of settings. Each agent has one TOML file here, with a table per preset."""
