"""From the input file to requests.

input_file.py chooses a reader from formats/, which gives rows. prompts.py makes a request of each
row, and rows.py finds the rows that ask something.
"""
