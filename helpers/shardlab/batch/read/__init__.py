"""From the input file to requests.

input_file.py chooses a reader from formats/, which gives rows. prompts.py makes a request of each
row, and rows.py finds the rows that ask something.

- UTF-8, -16 and -32 are read as they are. An older encoding is guessed, and a note shows a sample.
- Title rows, repeated headers, rules under a header, and the further header rows of Qualtrics and
  SurveyMonkey are passed over, with a note. R's row names are recognised.
- A row is skipped if its prompt, or every field of its template, is empty. A table's blank rows
  are kept as skipped rows, up to its last filled one. An empty line is no row in a text file, or
  in a CSV file of several columns.
- A cell that holds only NA or NULL is sent, and a note counts those.
- A JSON row that is a list has the columns column_1, column_2 and so on.
- In Parquet, a pandas index is a column, unless it only counts the rows from 0. A column of bytes
  is text if all of it is UTF-8. Otherwise no prompt can use it.
"""
