# To save memory, a Parquet scan is told to read no files ahead. Arrow then starts on no file at all, and the caller
# waits for a table while Arrow's threads are idle. The report must show that the main thread stands in this scan with
# nothing working for it, which points to the scan's options.
# Report: https://github.com/apache/arrow/issues/48111
# expect: stall
# certainty: inferred
# advice: Find out what the marked line waits for
# marks: 1
# needs: pyarrow
# matrix: only
import pyarrow
import pyarrow.dataset
import pyarrow.parquet

import hang

pyarrow.parquet.write_table(pyarrow.table({"caption": ["a cat", "a dog"], "label": [0, 1]}), "train.parquet")
captions = pyarrow.dataset.dataset("train.parquet")
hang.culprit()
table = captions.scanner(fragment_readahead=0).to_table()
print(table.num_rows)
