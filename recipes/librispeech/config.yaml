# LibriSpeech for a Conformer, with NeMo's Lhotse loader. Both sections paste into a NeMo config.
train_ds:
  manifest_filepath: data/librispeech/train-clean-100.json
  sample_rate: 16000
  labels: [" ", a, b, c, d, e, f, g, h, i, j, k, l, m, "n", o, p, q, r, s, t, u, v, w, x, "y", z, "'"]
  use_lhotse: true
  use_bucketing: true
  num_buckets: 30
  batch_duration: 600
  shuffle: true
  # NeMo's defaults for these two make the order unrepeatable, and lose rows on several GPUs.
  shard_seed: 0
  concurrent_bucketing: false

preprocessor:
  sample_rate: 16000
  features: 80
  window_size: 0.025
  window_stride: 0.01
  n_fft: 512
  normalize: per_feature
  dither: 1.0e-5
  pad_to: 0
