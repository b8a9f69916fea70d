# The published settings, for GPUs. Assumed values are marked; all experiments also assume gradient
# clipping to norm 1. docs/models.md lists the assumptions about architectures, and docs/settings.md
# explains each key.
profile: paper
root: ../..

prepare:
  omniglot:
    source: omniglot
    # Assumed: the paper says only "45-5".
    test_alphabets: [Sylheti, Syriac_(Serto), Tengwar, Tibetan, ULOG]
    val_alphabets: [Mongolian, Oriya]
  mnist: {source: mnist}
  imagenet24: {source: imagenet, size: 24, optional: true}
  imagenet48: {source: imagenet, size: 48, optional: true}
  products: {source: products, size: 32, optional: true}

sweep:
  experiments:
    omniglot:
      data: omniglot
      shots: [1, 2, 4, 8]
      gpus_per_trial: 0.25  # One of these models is too small to saturate a GPU.
      models:
        conditional:
        attention:
        meta: {shots: [4]}
        attention-meta: {shots: [4]}
        convdraw:  # Assumed: the widths, which are chosen to give the paper's 53M parameters.
        vma:  # Assumed: the architecture and training settings. The paper cites this result from other work.
        context:  # PixelShot's model; it overrides the optimiser in every experiment. An episode has 9 targets.
          train:
            optimizer: muon
            learning_rate: 0.012
            weight_decay: 0.05
            schedule: linear
            batch_size: 4
            augment: true
      train:
        steps: 10000
        batch_size: 32
        # Stated only for `flip`, and assumed elsewhere: the paper names no other optimiser.
        optimizer: rmsprop
        learning_rate: 1.0e-4
        schedule: constant

    mnist:
      data: mnist
      task: {labels: true}
      shots: [0]
      gpus_per_trial: 0.25
      models:
        # Assumed: the widths, which are derived from the parameter budgets.
        gated:
          budgets: {110000: {layers: 10}, 300000: {layers: 28}, 500000: {layers: 18}}
        dense:  # Assumed: "15 layers, 5 blocks" is five blocks of three.
          budgets: {110000: {layers: 9}, 300000: {layers: 15}, 500000: {layers: 15}}
        context:
          budgets: {110000: {layers: 15}}
          train: {optimizer: muon, learning_rate: 0.012, weight_decay: 0.05, schedule: linear}
      train:
        steps: 11000  # Assumed: 20 epochs, the last epoch for which the paper shows samples.
        validations: 4  # At 5, 10, 15 and 20 epochs.
        val_episodes: 5000
        snapshots: 10
        # Assumed, from the implementation that the authors extended.
        batch_size: 100
        optimizer: rmsprop
        learning_rate: 1.0e-3
        schedule: constant

    flip:
      data: [imagenet24, imagenet48]
      task: {supports: mirror}
      shots: [1]
      models:
        # Assumed: encoder_planes.
        conditional:
          architecture: {layers: 16, planes: 128, head_planes: 256, embedding: 128, encoder_planes: 64}
        attention:
          architecture: {layers: 16, planes: 128, head_planes: 256, embedding: 128, encoder_planes: 64}
        meta:
          architecture: {layers: 16, planes: 128, head_planes: 256, embedding: 128, encoder_planes: 64}
        context:
          architecture: {key_stride: 1}
          train: {optimizer: muon, learning_rate: 0.012, weight_decay: 0.05, schedule: linear}
      train:
        optimizer: rmsprop
        learning_rate: 1.0e-4
        schedule: constant
        steps: 30000
        batch_size: 32  # Assumed, as for Omniglot.

    products:
      data: products
      shots: [3]
      models:
        multiscale:
        attention-multiscale:
        context:
          architecture: {planes: 64}
          train: {optimizer: muon, learning_rate: 0.012, weight_decay: 0.05, schedule: linear}
      train:
        optimizer: rmsprop
        learning_rate: 1.0e-4
        schedule: constant
        steps: 30000  # Assumed, as for `flip`.
        batch_size: 32  # Assumed, as for Omniglot.

report:
  concepts: 10
  samples: 6
