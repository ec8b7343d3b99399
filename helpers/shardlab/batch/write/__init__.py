"""From the answers to the output file. output_file.py chooses the writer.

Each format changes only the values that it cannot hold safely:

CSV, TSV  Text that looks like a formula gets an apostrophe in front. NaN is an empty cell.
xlsx      Text stays text. Whole numbers of over 15 digits, and infinities, become text.
JSONL     NaN is null, and an infinity is text.
Parquet   From Parquet, each column keeps its type, and pandas gets its index back. From other
          inputs, a column gets the type that holds all its values, and CSV's cells stay text.
"""
