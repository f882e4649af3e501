# AN4 for a small character model, with NeMo's classic loader.
train_ds:
  manifest_filepath: data/an4/train.json
  sample_rate: 16000
  labels: [" ", a, b, c, d, e, f, g, h, i, j, k, l, m, "n", o, p, q, r, s, t, u, v, w, x, "y", z, "'"]
  batch_size: 32
  max_duration: 16.7
  shuffle: true

preprocessor:
  sample_rate: 16000
  features: 64
  window_size: 0.02
  window_stride: 0.01
  n_fft: 512
  normalize: per_feature
