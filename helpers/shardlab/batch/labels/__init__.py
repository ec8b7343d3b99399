"""--choices: the probability of each label, for every engine. labeller.py has the steps."""
