# Real data, a faster optimiser, and the papers' architectures where two cores can train them.
# docs/settings.md explains each key.
profile: small
root: ../..

prepare:
  omniglot: {source: omniglot}
  mnist: {source: mnist}
  imagenet24: {source: imagenet, size: 24, optional: true}
  products: {source: products, optional: true}
  grocery: {source: grocery, optional: true}
  grocery24: {source: grocery, size: 24, optional: true}

sweep:
  experiments:
    omniglot:
      data: omniglot
      shots: [1, 2, 4, 8]
      models:
        conditional:
        attention:
        # Leave-one-out: each of an episode's 5 images is a target, so a batch has 30 targets.
        meta: {shots: [4], architecture: {leave_one_out: true}, train: {batch_size: 6}}
        attention-meta: {shots: [4], architecture: {leave_one_out: true}, train: {batch_size: 6}}
        convdraw:
          architecture: {planes: 32, kernel: 3, latents: 2, importance_samples: 8}
          train: {batch_size: 8, val_episodes: 128}
        vma:
          architecture: {planes: 16, embedding: 128, importance_samples: 8, free_nats: 32}
          train: {learning_rate: 0.003, val_episodes: 256}
        context:  # An episode has 9 targets.
          train: {batch_size: 4, augment: true}
      train: {steps: 6000, batch_size: 32, optimizer: muon, learning_rate: 0.01, weight_decay: 0.05}

    mnist:
      data: mnist
      task: {labels: true}
      shots: [0]
      seeds_by_budget: {110000: [0, 1, 2]}  # The paper's claim depends on this budget.
      models:
        gated:
          budgets: {110000: {layers: 10}, 300000: {layers: 28}, 500000: {layers: 18}}
        dense:
          budgets: {110000: {layers: 9}, 300000: {layers: 15}, 500000: {layers: 15}}
        context:
          budgets: {110000: {layers: 15}}
      train: {steps: 4000, batch_size: 32, optimizer: muon, learning_rate: 0.01, weight_decay: 0.05, snapshots: 10}

    flip:
      data: imagenet24
      task: {supports: mirror}
      shots: [1]
      models:
        conditional:
          architecture: {layers: 6, planes: 32, head_planes: 64}
        attention:
          architecture: {layers: 6, planes: 32, head_planes: 64, pixelwise: true}
        patches:  # Ablation of `pixelwise`: patch attention, as used for Omniglot.
          model: attention
          architecture: {layers: 6, planes: 32, head_planes: 64}
        meta:
          architecture: {layers: 6, planes: 32, head_planes: 64}
        context:
          architecture: {layers: 8, encoder_layers: 1, attention_layers: 1, heads: 1, key_stride: 1}
      train: {steps: 6000, batch_size: 4, optimizer: muon, learning_rate: 0.01, weight_decay: 0.05}

    products:
      data: products
      shots: [3]
      models:
        multiscale:
          architecture:
            {layers: 6, upscaler_layers: 6, planes: 32, head_planes: 64, encoder_planes: 16, embedding: 32}
        attention-multiscale:
          architecture:
            {layers: 6, upscaler_layers: 6, planes: 32, head_planes: 64, encoder_planes: 16, embedding: 32}
        context:  # An episode has 4 targets.
          train: {batch_size: 2}
      # Sufficient for a subset of a few hundred photos. The full Products dataset needs more steps.
      train: {steps: 1500, batch_size: 8, optimizer: muon, learning_rate: 0.01, weight_decay: 0.05}

    grocery:
      data: grocery
      shots: [3]
      models:
        multiscale:
          architecture:
            {layers: 6, upscaler_layers: 6, planes: 32, head_planes: 64, encoder_planes: 16, embedding: 32}
        attention-multiscale:
          architecture:
            {layers: 6, upscaler_layers: 6, planes: 32, head_planes: 64, encoder_planes: 16, embedding: 32}
        context:
          train: {batch_size: 2}
      train: {steps: 5000, batch_size: 8, optimizer: muon, learning_rate: 0.01, weight_decay: 0.05}

report:
  concepts: 10
  samples: 6
  # ImageNet's and Products' photos may not be published.
  shown_on: {flip: grocery24}
  without_images: [products]
  notes:
    omniglot: >
      ConvDRAW and Variational Memory Addressing are cut down, in size and in training, to take minutes on one core.
      The Attempts column omits repeats of these settings whose records were lost; docs/results.md lists them.
    flip: >
      Attention PixelCNN is pixelwise here: it has a key for every pixel of the support, and its queries know their
      position, which the paper's do not. The entrant called patches has the attention that we use for Omniglot.
    products: >
      A few hundred training photos are soon learned by heart, so the weights that validate best can be early ones.
    grocery: >
      The Attempts column omits repeats of these settings whose records were lost; docs/results.md lists them.
  weights:
    - omniglot-conditional-4shot-seed0
    - omniglot-attention-4shot-seed0
    - omniglot-meta-4shot-seed0
    - omniglot-attention-meta-4shot-seed0
    - mnist-gated-110000-seed0
    - mnist-dense-110000-seed0
