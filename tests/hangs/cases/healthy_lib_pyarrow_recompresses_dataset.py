# Arrow rewrites token tables as Parquet with Brotli's highest level. Each split is one native call, in which the main
# thread waits for Arrow's threads and the output grows by one row group after another.
# expect: healthy
# marks: 1
# needs: pyarrow
# matrix: only
import numpy
import pyarrow
import pyarrow.dataset

import hang

pyarrow.set_cpu_count(1)
tokens = pyarrow.table({"token": numpy.random.default_rng(0).integers(50_000, size=700_000, dtype="int32")})
parquet = pyarrow.dataset.ParquetFileFormat()
options = parquet.make_write_options(compression="brotli", compression_level=11, use_dictionary=False)
hang.steady()
for split in range(60):
    pyarrow.dataset.write_dataset(
        tokens, f"split-{split}", format=parquet, file_options=options, max_rows_per_group=10_000
    )
