"""What any program needs: paths, processes, shell words, secrets. It knows nothing of models."""
