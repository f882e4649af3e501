# A folder of recordings. For statistics that fit your model, use its preprocessor:
#   make stats-folder ARGS="--config model.nemo"
train_ds:
  sample_rate: 16000
  channel_selector: average

preprocessor:
  sample_rate: 16000
  features: 80
  window_size: 0.025
  window_stride: 0.01
  n_fft: 512
  normalize: per_feature
