"""The pool that steps copies of an env, and the processes that hold them."""
