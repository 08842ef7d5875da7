"""The parts of the distillation recipe: pseudo-labels, soft targets, and the replay buffer that holds them."""
