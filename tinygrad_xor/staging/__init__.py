"""`Program`: a function as a straight list of ops, to record, loop, batch and print."""
