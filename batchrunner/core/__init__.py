"""Jobs, calls and every decision about them. Pure: no I/O, and the time is an argument."""
