# A short run on real Omniglot. `make check PROFILE=short` compares it with the expected results.
profile: short
root: ../..

prepare:
  omniglot: {source: omniglot}

sweep:
  experiments:
    omniglot:
      data: omniglot
      shots: [4]
      models:
        conditional:
        attention:
      train: {steps: 500, batch_size: 16, learning_rate: 0.01, weight_decay: 0.05, validations: 2}

report:
  concepts: 6
  samples: 6
