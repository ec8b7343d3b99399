"""From the answers to the output file. output_file.py chooses the writer."""
