# dermai init --preset best && dvc repro
# Four frozen backbones and one fine-tuned, from Hugging Face. Expect over an hour and a half on two cores.
# See docs/results.md.
preset: best
data: {source: ham10000}
split: {folds: 5}
augment: {per_class: 0}
train:
  heads: [tl]
  pooling: moments
  components: 512
  views: 1280
  units: [256]
  batch_size: 128
  learning_rate: 0.002
  weight_decay: 1.0
backbones:
  dinov2_small: {weights: hub, input_size: 224, heads: [tl, aetl]}
  efficientnetv2_s: {weights: hub, input_size: 224, heads: [tl, aetl]}
  convnext_tiny: {weights: hub, input_size: 224, heads: [tl, aetl]}
  dinov2_base: {weights: hub, input_size: 224, heads: [tl, aetl]}
  dinov2_tuned:
    architecture: dinov2_small
    weights: hub
    input_size: 224
    mode: finetune
    stages: 3
    folds: 1
    warm_start: true
    fresh_views: true
    epochs: 8
    batch_size: 32
    learning_rate: 0.0005
    trunk_rate: 0.0025
ensembles:
  frozen: {rule: voting, members: [aetl-dinov2_small, tl-efficientnetv2_s, aetl-convnext_tiny, aetl-dinov2_base]}
tune: {trials: 100}
decision: {prior_power: 0.65, critical_sensitivity: 0.82}
studies:
  leakage: {backbones: [efficientnetv2_s], input_size: 112, seeds: 3}
