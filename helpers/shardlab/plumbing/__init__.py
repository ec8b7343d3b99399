"""What many rooms need: paths, child processes, shell words, secrets, declaring an option."""
