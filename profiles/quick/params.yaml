# Real Omniglot in a few minutes on 2 cores. docs/settings.md explains each key.
profile: quick
root: ../..

prepare:
  omniglot: {source: omniglot}

sweep:
  cpus_per_trial: 2
  gpus_per_trial: 0
  experiments:
    omniglot:
      data: omniglot
      shots: [4, 8]
      models:
        context:
          architecture: {layers: 8, encoder_layers: 1, attention_layers: 1, heads: 1}
      train:
        steps: 4000
        batch_size: 4
        learning_rate: 0.012
        weight_decay: 0.05
        augment: true
        validations: 2
        val_episodes: 128

report:
  concepts: 6
  samples: 6
