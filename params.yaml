# Every stage and model at minimal size, on synthetic data generated offline.
# docs/settings.md explains each key.
profile: demo
root: .

prepare:
  omniglot: {source: glyphs, characters: 12, drawings: 12}
  mnist: {source: digits}
  imagenet24: {source: crops, size: 24}
  imagenet48: {source: crops, size: 48, photos: 200}
  products: {source: views}

sweep:
  experiments:
    omniglot:
      data: omniglot
      shots: [1, 2, 4, 8]
      models:
        conditional:
          architecture: {layers: 4, planes: 16, head_planes: 16, encoder_planes: 8, embedding: 16}
        attention:
          architecture: {layers: 4, planes: 16, head_planes: 16, encoder_planes: 8, embedding: 16}
        meta:
          architecture: {layers: 4, planes: 16, head_planes: 16, encoder_planes: 8, embedding: 16}
          shots: [4]
        attention-meta:
          architecture: {layers: 4, planes: 16, head_planes: 16, encoder_planes: 8, embedding: 16}
          shots: [4]
        convdraw:
          architecture: {planes: 16, draw_steps: 3, latents: 2, kernel: 3, importance_samples: 4}
        vma:
          architecture: {planes: 8, embedding: 32, latents: 8, importance_samples: 4}
        context:
          architecture: {layers: 4, planes: 16, encoder_layers: 1, attention_layers: 1, heads: 1}
          train: {batch_size: 2, augment: true}
      train: {steps: 200, batch_size: 8, learning_rate: 0.01, validations: 4, val_episodes: 48}

    mnist:
      data: mnist
      task: {labels: true}
      shots: [0]
      models:
        gated:
          budgets: {110000: {layers: 10}, 300000: {layers: 28}, 500000: {layers: 18}}
        dense:
          budgets: {110000: {layers: 9}, 300000: {layers: 15}, 500000: {layers: 15}}
        context:
          budgets: [110000]
      train: {steps: 80, batch_size: 4, learning_rate: 0.01, validations: 4, val_episodes: 48, snapshots: 5}

    flip:
      data: [imagenet24, imagenet48]
      task: {supports: mirror}
      shots: [1]
      models:
        conditional: {architecture: {layers: 4, planes: 16, head_planes: 16, encoder_planes: 8, embedding: 16}}
        attention: {architecture: {layers: 4, planes: 16, head_planes: 16, encoder_planes: 8, embedding: 16}}
        meta: {architecture: {layers: 4, planes: 16, head_planes: 16, encoder_planes: 8, embedding: 16}}
        context:
          architecture: {layers: 4, planes: 16, encoder_layers: 1, attention_layers: 1, heads: 1}
      train: {steps: 120, batch_size: 4, learning_rate: 0.01, validations: 4, val_episodes: 16}

    products:
      data: products
      shots: [3]
      models:
        multiscale:
          architecture:
            {layers: 4, planes: 16, head_planes: 16, encoder_planes: 8, embedding: 16, upscaler_layers: 4}
        attention-multiscale:
          architecture:
            {layers: 4, planes: 16, head_planes: 16, encoder_planes: 8, embedding: 16, upscaler_layers: 4}
        context:
          architecture: {layers: 4, planes: 16, encoder_layers: 1, attention_layers: 1, heads: 1}
      train: {steps: 120, batch_size: 4, learning_rate: 0.01, validations: 4, val_episodes: 16}

  searches:
    rate:
      experiment: omniglot
      method: optuna
      trials: 6
      asha: true
      space:
        model: conditional
        shots: 1
        architecture: {layers: [2, 4]}
        train:
          learning_rate: {low: 0.001, high: 0.03, log: true}

report:
  concepts: 6
  samples: 5
