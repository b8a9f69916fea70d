# The best settings of Context PixelCNN, and its ablations. docs/settings.md explains each key.
profile: context
root: ../..

prepare:
  omniglot: {source: omniglot}
  omniglot-30-20:
    source: omniglot
    test_alphabets:
      [Angelic, Atemayar_Qelisayer, Atlantean, Aurek-Besh, Avesta, Ge_ez, Glagolitic, Gurmukhi, Kannada, Keble,
       Malayalam, Manipuri, Mongolian, Old_Church_Slavonic_(Cyrillic), Oriya, Sylheti, Syriac_(Serto), Tengwar,
       Tibetan, ULOG]
    val_alphabets: [Bengali, Tagalog]
  mnist: {source: mnist}
  imagenet24: {source: imagenet, size: 24, optional: true}
  imagenet48: {source: imagenet, size: 48, optional: true}

sweep:
  experiments:
    omniglot:
      data: omniglot
      shots: [1, 2, 4, 8]
      models:
        context:
          architecture: {layers: 18, heads: 1}
      train:
        {steps: 13000, batch_size: 4, learning_rate: 0.008, weight_decay: 0.05, augment: true, val_episodes: 256}

    mnist:
      data: mnist
      task: {labels: true}
      shots: [0]
      models:
        context:
          architecture: {layers: 15, planes: 24}
      train:
        {steps: 14000, batch_size: 32, learning_rate: 0.008, weight_decay: 0.05, augment: false, val_episodes: 1000}

    flip:
      data: [imagenet24, imagenet48]
      task: {supports: mirror}
      shots: [1]
      models:
        context:
          architecture: {layers: 8, encoder_layers: 1, attention_layers: 1, heads: 1, key_stride: 1}
      train:
        {steps: 2000, batch_size: 6, learning_rate: 0.015, weight_decay: 0.05, augment: false, val_episodes: 32}

    # Ablations. Each trains on 36,000 targets, except `unchained`: the same episodes, 1/9 of the targets.
    parts:
      data: omniglot
      shots: [4, 8]
      models:
        attention: {shots: [4], train: {batch_size: 36}}
        context:
          architecture: {layers: 8, encoder_layers: 1, attention_layers: 1, heads: 1}
        unaugmented:
          model: context
          architecture: {layers: 8, encoder_layers: 1, attention_layers: 1, heads: 1}
          train: {augment: false}
        no-attention: {model: context, architecture: {layers: 8, encoder_layers: 1, attention_layers: 0, heads: 1}}
        no-average:
          model: context
          architecture: {layers: 8, encoder_layers: 1, attention_layers: 1, heads: 1, averaged: false}
        no-rotary:
          model: context
          architecture: {layers: 8, encoder_layers: 1, attention_layers: 1, heads: 1, rotary: false}
        no-encoder: {model: context, architecture: {layers: 8, encoder_layers: 0, attention_layers: 1, heads: 1}}
        unchained:
          model: context
          architecture: {layers: 8, encoder_layers: 1, attention_layers: 1, heads: 1, chained: false}
      train: {steps: 1000, batch_size: 4, learning_rate: 0.015, weight_decay: 0.05, augment: true, validations: 2}

    parts-30-20:
      data: omniglot-30-20
      shots: [4, 8]
      models:
        attention: {shots: [4], train: {batch_size: 36}}
        context: {architecture: {layers: 8, encoder_layers: 1, attention_layers: 1, heads: 1}}
      train: {steps: 1000, batch_size: 4, learning_rate: 0.015, weight_decay: 0.05, augment: true, validations: 2}

report:
  concepts: 6
  samples: 12
  without_images: [flip, parts, parts-30-20]
