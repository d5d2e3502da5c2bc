"""The process that steps envs and sends experience."""
