"""A first search and a first ablation that suit the tasks, the machine and a time budget."""
