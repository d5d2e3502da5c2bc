"""`apex check`: is an env fit to train on, and with what?"""
