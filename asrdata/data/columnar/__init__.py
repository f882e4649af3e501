"""Audio that lies in the cells of a Parquet or Arrow file. pyarrow is imported on first use."""
