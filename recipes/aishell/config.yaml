# AISHELL-1 for a character Conformer, with NeMo's Lhotse loader.
train_ds:
  manifest_filepath: data/aishell/train.json
  sample_rate: 13000
  use_lhotse: true
  use_bucketing: true
  num_buckets: 30
  batch_duration: 300
  shuffle: true
  # NeMo's defaults for these two make the order unrepeatable, and lose rows on several GPUs.
  shard_seed: 0
  concurrent_bucketing: false

preprocessor:
  sample_rate: 13000
  features: 80
  window_size: 0.025
  window_stride: 0.01
  n_fft: 512
  normalize: per_feature
  dither: 1.0e-5
  pad_to: 0
