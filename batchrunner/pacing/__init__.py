"""When calls may go, and how many. Pure: no I/O, and the time is an argument."""
