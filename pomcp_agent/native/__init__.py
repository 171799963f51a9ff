"""What compiled code stands on: the disk cache, shared memory, the clock and random numbers."""
