_target_: foretick.models.chronos.Chronos
name: chronos
checkpoint: amazon/chronos-bolt-tiny # a Hugging Face id, or a directory with config.json and model.safetensors
revision: null # a branch, tag or commit; null: main. A run stores the commit, or a directory's content hash
pretrained_until: null # the last date that the pretraining data can include; null: the release date, if it is known
context: 512 # the bars that each forecast reads
device: cpu # where to forecast: cpu, cuda, or auto: cuda for a large workload if it is available, and otherwise cpu
space:
  context: {choices: [128, 256, 512, 1024], baseline: 1024}
