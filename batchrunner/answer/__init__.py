"""What a job does next, as a function of its stored calls. Pure: no I/O, and no clock."""
