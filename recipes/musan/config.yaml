# MUSAN has no text, and is not trained on. These are the features of the LibriSpeech recipe.
train_ds:
  sample_rate: 16000

preprocessor:
  sample_rate: 16000
  features: 80
  window_size: 0.025
  window_stride: 0.01
  n_fft: 512
  normalize: per_feature
