"""--choices: the probability of each label, for every engine."""
