train_ds:
  is_tarred: true
  manifest_filepath: sharded_manifests/manifest__OP_0..1_CL_.json
  tarred_audio_filepaths: audio__OP_0..1_CL_.tar
