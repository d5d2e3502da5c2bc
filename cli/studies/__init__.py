"""Many runs from one command: `apex train --seeds` and `apex sweep`."""
