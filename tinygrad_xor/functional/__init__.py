"""What users call: activations, losses, random numbers and transforms, built on the core."""
