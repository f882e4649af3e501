from tests.helpers import write_rows
from tests.manual.corpora import write_silent_corpus

# A small Conformer, with NeMo's defaults wherever the guide says nothing.
CONFIG = """\
model:
  sample_rate: 16000
  train_ds:
    manifest_filepath: ???
    sample_rate: 16000
    use_lhotse: true
    use_bucketing: true
    num_buckets: 10
    batch_duration: 300
    shuffle: true
  validation_ds: {manifest_filepath: dev.json, sample_rate: 16000, batch_size: 8, shuffle: false}
  tokenizer: {dir: tokenizer, type: bpe}
  preprocessor:
    _target_: nemo.collections.asr.modules.AudioToMelSpectrogramPreprocessor
    features: 80
  encoder:
    _target_: nemo.collections.asr.modules.ConformerEncoder
    feat_in: 80
    n_layers: 2
    d_model: 176
    subsampling: dw_striding
    subsampling_factor: 4
  decoder:
    _target_: nemo.collections.asr.modules.ConvASRDecoder
    feat_in: null
    num_classes: -1
    vocabulary: []
  optim:
    name: adamw
    lr: 0.001
    sched: {name: CosineAnnealing, warmup_steps: 100}
trainer:
  devices: 1
  max_epochs: 30
  precision: bf16-mixed
  strategy: ddp
"""


def write_inputs():
    write_silent_corpus("train.json", 5000)
    write_rows("conf/run.yaml", CONFIG.splitlines())
