"""Makes an env, and adapts its kind: Gymnasium, vector, PettingZoo or Atari."""
