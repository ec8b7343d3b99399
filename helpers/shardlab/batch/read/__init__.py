"""From an input file to requests. input_file.py chooses the reader."""
